//! Stored and replicated entries: whatever loads can be used, and is written back as something that loads.

#![no_main]

use cacheguard_fuzz::domain::change::Change;
use cacheguard_fuzz::domain::entry_format;
use cacheguard_fuzz::domain::load::Grant;
use cacheguard_fuzz::domain::time::{MAX_DURATION, Time};
use cacheguard_fuzz::domain::token::Token;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Change { event, expires, entry }) = Change::decode(bytes) else { return };
    assert_eq!(Change::encode(event, expires, &entry), bytes);

    let now = Time(expires.0 % (1 << 43));
    let (token, mut edited) = (Token::new(1, now, 100, 1), [(); 3].map(|()| entry.clone()));
    edited[0].lease(Grant { secret: 1, token }, MAX_DURATION);
    edited[1].soften(MAX_DURATION, now);
    edited[2].keep_fresh_until(now.plus(MAX_DURATION));
    for entry in edited {
        entry.state(now);
        assert!(entry.expires(MAX_DURATION) >= Time(0));
        assert_eq!(entry_format::read_header(&entry_format::header(&entry)), Ok(entry));
    }
});
