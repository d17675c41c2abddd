//! The `policies` and `deny-callers` settings: whatever parses is written back as the same, and can be used.

#![no_main]

use cacheguard_core::limits::protection::{Applicant, Protection};
use cacheguard_core::syntax::setting_text::{parse_callers, parse_policies, write_callers, write_policies};
use cacheguard_core::time::{Millis, Time};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    if let Ok(callers) = parse_callers(text) {
        assert_eq!(parse_callers(write_callers(callers.iter().map(Vec::as_slice)).as_bytes()), Ok(callers));
    }
    let Ok(policies) = parse_policies(text) else { return };
    let written = write_policies(policies.iter().map(|(prefix, options)| (&**prefix, options)));
    assert_eq!(parse_policies(written.as_bytes()).as_ref(), Ok(&policies));

    let mut protection = Protection::default();
    let Ok(()) = protection.policies.replace_all(policies.clone()) else { return };
    for (now, (prefix, _)) in (0..).map(|step| Time(step << 30)).zip(&policies) {
        let applicant = Applicant {
            scope: protection.policies.scope(prefix),
            caller: Some(b"me"),
            ..Applicant::default()
        };
        assert_eq!(&protection.policies.get(applicant.scope.unwrap()).prefix, prefix);
        if protection.refusal(&applicant, now, |_, _| false).is_none() {
            protection.start_load(&applicant, 1, Millis(100), now);
        }
    }
});
