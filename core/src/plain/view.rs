//! What a plain command sees of an entry, and what becomes of the entry afterwards.

use super::commands::{Action, KeyPlaces, TtlForm};
use crate::cache::state::Content;
use crate::time::Time;

/// A key as a plain command sees it. `None` in its place is a missing key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainString<'a> {
    pub bytes: &'a [u8],
    pub expires: Time,
}

/// `key_expires` can be the earlier of the two, after an `EXPIRE` that knew nothing of entries.
#[inline]
pub fn of(content: Content<'_>, key_expires: Time) -> Option<PlainString<'_>> {
    let Content::Fresh { value, until, .. } = content else { return None };
    Some(PlainString { bytes: value, expires: until.min(key_expires) })
}

/// The reply of `TTL` and its relatives. `expires` is `None` for a missing key.
pub fn ttl(expires: Option<Time>, form: TtlForm, now: Time) -> i64 {
    let ms = match expires {
        None => return -2,
        Some(Time::NEVER) => return -1,
        Some(time) if form.is_absolute => time.0,
        Some(time) => time.since(now).0,
    };
    if form.in_seconds { ms.saturating_add(500) / 1000 } else { ms }
}

/// As much of a plain command's reply as says whether it wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reported {
    Ok,
    Integer(i64),
    Other,
}

/// Whether the reply shows that the key at `index`, among the command's keys, was written. A write of one key needn't
/// show, since its key is compared with what it was.
pub fn reports_write(keys: KeyPlaces, index: usize, reply: Reported) -> bool {
    match (keys, reply) {
        (KeyPlaces::TargetAndSources, Reported::Integer(_)) => index == 0,
        (KeyPlaces::Pairs | KeyPlaces::CountedPairs, Reported::Integer(1)) => true,
        _ => reply == Reported::Ok,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aftermath {
    Untouched,
    /// The entry stays, and its value is fresh until then.
    Retimed(Time),
    /// The key stays as the command has left it.
    Replaced,
}

/// `before` stood in for the entry while the command ran.
pub fn aftermath(
    action: Action,
    before: Option<PlainString>,
    after: Option<PlainString>,
    is_reported: bool,
) -> Aftermath {
    match (action, after) {
        // The server has expired or deleted the key, and has told its replicas.
        (_, None) if before.is_some() => Aftermath::Replaced,
        (Action::Retime, Some(string)) if after != before => Aftermath::Retimed(string.expires),
        (Action::Write, _) if is_reported || after != before => Aftermath::Replaced,
        _ => Aftermath::Untouched,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn string(bytes: &[u8], expires: i64) -> Option<PlainString<'_>> {
        Some(PlainString { bytes, expires: Time(expires) })
    }

    #[test]
    fn only_a_fresh_value_is_a_string_and_its_ttl_is_its_fresh_time() {
        let fresh = Content::Fresh { value: b"v", until: Time(50), ends: Time(90) };
        assert_eq!([of(fresh, Time(90)), of(fresh, Time(20))], [string(b"v", 50), string(b"v", 20)]);
        let others = [Content::Stale { value: b"v", ends: Time(90) }, Content::Null { until: Time(90) }];
        assert_eq!(others.map(|content| of(content, Time(90))), [None; 2]);
    }

    #[test]
    fn seconds_are_rounded_as_the_server_rounds_them() {
        let form = |in_seconds, is_absolute| TtlForm { in_seconds, is_absolute };
        let forms = [form(true, false), form(false, false), form(true, true), form(false, true)];
        assert_eq!(forms.map(|form| ttl(Some(Time(9_500)), form, Time(8_001))), [1, 1_499, 10, 9_500]);
        assert_eq!([None, Some(Time::NEVER)].map(|end| ttl(end, forms[2], Time(0))), [-2, -1]);
    }

    #[test]
    fn an_entry_goes_only_if_its_value_was_written_or_removed() {
        let old = string(b"v", 50);
        for (action, before, after, is_reported, expected) in [
            (Action::Write, None, None, false, Aftermath::Untouched),
            (Action::Write, None, None, true, Aftermath::Replaced),
            (Action::Write, old, old, false, Aftermath::Untouched),
            (Action::Write, old, old, true, Aftermath::Replaced),
            (Action::Write, None, old, false, Aftermath::Replaced),
            (Action::Write, old, string(b"w", 50), false, Aftermath::Replaced),
            (Action::Retime, old, None, false, Aftermath::Replaced),
            (Action::Retime, old, string(b"v", 70), false, Aftermath::Retimed(Time(70))),
            (Action::Read, old, old, false, Aftermath::Untouched),
        ] {
            assert_eq!(aftermath(action, before, after, is_reported), expected);
        }
    }
}
