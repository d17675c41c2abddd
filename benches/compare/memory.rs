//! What small entries cost in memory.

use crate::method::{Bench, KEYS, POLICIES, key, used_memory};
use crate::report::Target::AtMostMore;

pub fn of_entries(bench: &mut Bench) {
    let bytes_a_key = |words: &[&str], key_length: usize| {
        let server = bench.server_with(POLICIES, "latency-tracking no");
        let (mut observer, mut writer) = (server.client(), server.client());
        let before = observer.info_number("used_memory");
        for id in 0..KEYS {
            let (key, any_value) =
                (format!("{:-<key_length$}", key(id, POLICIES)), "v".repeat(1 + id % 1024));
            let spelled = |word| match word {
                "|" => &key,
                "?" => &any_value,
                other => other,
            };
            let words: Vec<_> = words.iter().map(|word| spelled(*word).as_bytes()).collect();
            assert!(!writer.call(&words).is_error());
        }
        drop(writer);
        (used_memory(&mut observer) - before as f64) / KEYS as f64
    };
    let value = "v".repeat(100);
    let writes: [&[&str]; 5] = [
        &["SET", "|", &value, "EX", "600"],
        &["CACHE.SETJ", "|", &value, "EX", "600", "STALE", "1h"],
        &["SET", "|", "", "EX", "600"],
        &["CACHE.SETNULL", "|", "EX", "200"],
        &["CACHE.GETORMARK", "|", "LEASE", "9m"],
    ];
    let [plain, entry, string, null, lease] = writes.map(|words| bytes_a_key(words, 0));
    let long = [writes[1], writes[0]].map(|words| bytes_a_key(words, 500));
    let mixed = [&["CACHE.SETJ", "|", "?", "EX", "600", "STALE", "1h"][..], &["SET", "|", "?", "EX", "600"]]
        .map(|words| bytes_a_key(words, 0));
    bench.record(("memory of a value with `STALE`", "a string"), [entry, plain], "B", AtMostMore(48.0));
    bench.record(("the same, with a key of 500 bytes", "a string"), long, "B", AtMostMore(48.0));
    bench.record(("the same, over values of 1 to 1,024 bytes", "a string"), mixed, "B", AtMostMore(48.0));
    bench.record(("memory of a null", "an empty string with a TTL"), [null, string], "B", AtMostMore(64.0));
    bench.record(("memory of a lease", "an empty string with a TTL"), [lease, string], "B", AtMostMore(64.0));
}
