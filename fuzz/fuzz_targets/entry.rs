//! Stored and replicated entries: whatever loads can be used, and is written back as something that loads.

#![no_main]

use cacheguard_core::cache::caps::OpenChange;
use cacheguard_core::cache::catch_up;
use cacheguard_core::cache::entry_format;
use cacheguard_core::cache::hedge::{self, Hedger};
use cacheguard_core::cache::load::{Abort, Claim, Grant};
use cacheguard_core::cache::token::Token;
use cacheguard_core::cache::update::Update;
use cacheguard_core::lag::Lag;
use cacheguard_core::tags::effect::Effect;
use cacheguard_core::tags::history::Micros;
use cacheguard_core::tags::registry::Registry;
use cacheguard_core::time::{Millis, Time};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Update { event, expires, entry, label }) = Update::decode(bytes) else { return };
    assert_eq!(Update::encode(event, expires, &entry, label.as_ref()), bytes);

    let now = Time(expires.0 % (1 << 43));
    let (token, mut edited) = (Token::new(1, now, Millis(100), 1), [(); 11].map(|()| entry.clone()));
    edited[0].lease(Grant { secret: 1, token }, Millis::LONGEST);
    edited[1].soften(now.plus(Millis::LONGEST));
    edited[2].keep_fresh_until(now.plus(Millis::LONGEST));
    edited[3].cut_short(now);
    let secret = entry.load().map_or(0, |load| load.secret());
    let claim = Claim { token: Token::new(secret, now, Millis(100), 1), is_live_beside: true };
    edited[4].abort(claim, Abort::Pass(Millis::LONGEST), now, Millis::LONGEST);
    edited[5].load_mut().map(|load| load.extend(claim, Millis(100), now, Millis::LONGEST));
    edited[6].settle(now);
    edited[7].add_lag(Lag::new(Millis(9), Millis::LONGEST, now));
    edited[9].lease_beside(Grant { secret, token }, Millis::LONGEST);
    let mut caps = entry.caps().pending(now);
    caps.open(OpenChange { id: 1, lag: Lag { until: now, soft: Millis::LONGEST } });
    edited[10].set_caps(caps);
    let hedger = Hedger { patience: Millis::LONGEST, waited: Millis::ZERO };
    hedge::decide(hedger, true, (entry.state(now).loading, entry.load()), now, now);
    let effect = Effect { micros: Micros(0), at: now, soft: Millis::LONGEST, lag: Millis(9) };
    edited[8] = catch_up::applied(&entry, &[effect], Millis::LONGEST);
    if let Some(label) = label.filter(|label| !label.tags.is_empty()) {
        let mut registry = Registry::default();
        let tagging = registry.join(0, b"key", &label);
        assert_eq!(registry.label(tagging), Some(label));
        registry.leave(tagging);
        assert!(registry.gauges().iter().all(|(_, count)| *count == 0));
    }
    for entry in edited {
        entry.state(now);
        assert!(entry.expires(Millis::LONGEST) >= Time(0));
        assert_eq!(entry_format::read_header(&entry_format::header(&entry, None)), Ok((entry, None)));
    }
});
