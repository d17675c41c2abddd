//! Random well-formed commands on a few keys, so that they meet often.

use super::command::Command;
use super::keys::{Data, Model};
use crate::harness::Chance;

/// The ways to write a duration that is over before the next command.
pub const BRIEF: &[&str] = &["1", "1ms"];
pub const KEYS: [&str; 10] =
    ["a:3", "a:{40}:x", "a:y", "b:7", "c:2", "c:3", "c:4", "lock", "filter", "bitmap"];
/// Only `c:` has permits and groups. It is never without them, so no load predates its limit.
pub const LIMITED_POLICY: &str = "CACHE.POLICY SET c: CONCURRENT 2 RATE 1000000 CALLERRATE 1000000";

/// Weights and templates. `a|b` is a choice, in which `_` is a space; `[a]` is there one time in three;
/// `$name` is explained in [`Generator::fill_in`].
///
/// A fresh time is under 8 hours or over 100, so that `REFRESH 50h` is never a close call. For the same reason,
/// a lag is shorter than any other time that isn't brief.
const TEMPLATES: &[(usize, &str)] = &[
    (
        150,
        "CACHE.GETORMARK $key [LEASE_1ms|LEASE_1ms|LEASE_3h] [REFRESH_50h|REFRESH_0] [CALLER_$caller] $group $parent",
    ),
    (10, "CACHE.GETORMARK $key BLOCK 1ms [HEDGE_2h] [CALLER_$caller] $group $parent"),
    (
        70,
        "CACHE.GETORMARKIF $key $gate $item [LEASE_1ms] [CALLER_$caller] [REFRESH_50h] [HEDGE_2h] $group $parent",
    ),
    (25, "CACHE.GET $key"),
    (15, "CACHE.MGET $key $any [$key] [$any]"),
    (60, "CACHE.SETJ $leased $value TOKEN $token $ttl $stale"),
    (35, "CACHE.SETJ $key $value $ttl $stale [NX]"),
    (5, "CACHE.SETJ $leased $value PERSIST [NX|TOKEN_$token]"),
    (20, "CACHE.SETNULL $leased [TOKEN_$token] $ttl|$ttl|JITTER_1h|"),
    (35, "CACHE.SETJ $leased $value TOKEN $token $exact $stale $tags"),
    (25, "CACHE.SETJ $key $value $exact $stale $tags [NX]"),
    (10, "CACHE.SETNULL $leased [TOKEN_$token] $tags $exact"),
    (25, "CACHE.SETJ $leased $value TOKEN $token AGE 0|0|1h $exact $stale [$tags]"),
    (35, "CACHE.SETJ_$key_$value|CACHE.SETNULL_$key SINCE $moment $exact [$tags]"),
    (5, "CACHE.VOID a*|a:3*|c:*"),
    (30, "CACHE.CHANGING $key 30m|45m|1ms [SOFT_2h|SOFT_1ms]"),
    (25, "CACHE.CHANGED $changed $token [LAG_30m|LAG_1ms]"),
    (15, "CACHE.SETJ $changed $value TOKEN $token $exact $stale [$tags]"),
    (25, "CACHE.INVALIDATETAG s|t|u ||SOFT_1ms|SOFT_2h|SOFT_500h [LAG_1ms|LAG_0]"),
    (2, "CACHE.INVALIDATETAG u |SOFT_2h LAG_30m|LAG_45m"),
    (50, "CACHE.ABORT $leased $token [RETRY_1ms|RETRY_2h|RETRY_0]"),
    (35, "CACHE.ABORT $leased $token PASS_2h|PASS_2h|PASS_2h|PASS_1ms|PASS_0"),
    (30, "CACHE.GETORMARK $leased [LEASE_1ms|LEASE_3h] [HEDGE_2h] $parent"),
    (30, "CACHE.EXTEND $leased $token 1ms|5h"),
    (55, "CACHE.INVALIDATE $key |SOFT_1ms|SOFT_2h|SOFT_500h|SOFT_0 [LAG_30m|LAG_45m|LAG_1ms|LAG_0]"),
    (30, "CACHE.EXPIREJ $key $ttl|$ttl|PERSIST"),
    (20, "LOCK.ACQUIRE $lock $owner PX_1|PX_7200000|EX_3600 [BLOCK_1ms]"),
    (10, "LOCK.EXTEND $lock $owner PX_1|EX_10000"),
    (15, "LOCK.RELEASE $lock $owner"),
    (5, "LOCK.INFO $lock"),
    (10, "CACHE.BF.RESERVE $filter $rate 3|5 [NONSCALING|EXPANSION_3|EXPANSION_0]"),
    (
        10,
        "CACHE.BF.INSERT $filter ERROR $rate CAPACITY 4 [NONSCALING|NOCREATE|EXPANSION_2] ITEMS $item [$item]",
    ),
    (10, "CACHE.BF.ADD|CACHE.BF.EXISTS $filter $item"),
    (10, "CACHE.BF.MADD|CACHE.BF.MEXISTS $filter $item $item [$item]"),
    (20, "CACHE.BF.READY|CACHE.BF.READY|CACHE.BF.CARD|CACHE.BF.INFO $filter"),
    (20, "CACHE.BF.BUILD|CACHE.BF.ISREADY $filter"),
    (15, "CACHE.BF.READY $filter TOKEN $build"),
    (10, "SETBIT $bitmap 0|0|2|3|9|20 1"),
    (6, "CACHE.BF.READY|CACHE.BF.READY|CACHE.BF.ISREADY $bitmap"),
    (8, "DEL filter|filter|bitmap|lock"),
    (15, "SET $key $value [PX_1|EX_7200]"),
    (10, "GET $key"),
    (40, "DEL|UNLINK $key"),
    (12, "EXPIRE_$any_7200|EXPIRE_$any_900000|PEXPIRE_$any_1|PERSIST_$any"),
    (10, "RENAME $any $any"),
    (5, "COPY $any $any REPLACE"),
    (2, "SADD $any member"),
    (2, "FLUSHALL"),
    (10, "CACHE.POLICY SET a|a:|a:|b: $rule [FALLBACK_$value] [REPLACE]"),
    (15, "CACHE.POLICY DEL a|a:|b:"),
    (3, "CACHE.POLICY SET c: CONCURRENT 2|3 [FALLBACK_$value]"),
    (4, "CACHE.DENY ADD $caller [FOR_1ms|FOR_2h]"),
    (8, "CACHE.DENY DEL $caller"),
];

pub struct Generator {
    chance: Chance,
    /// The key and token of the command being written.
    key: String,
    token: String,
}

impl Generator {
    pub fn new(chance: Chance) -> Self {
        Self { chance, key: String::new(), token: String::new() }
    }

    /// A command, and whether to run it in a transaction.
    pub fn next(&mut self, model: &Model) -> (String, bool) {
        let mut place = self.chance.below(TEMPLATES.iter().map(|(weight, _)| weight).sum());
        let is_hit =
            |(weight, _): &&(usize, _)| place.checked_sub(*weight).map(|rest| place = rest).is_none();
        let template = TEMPLATES.iter().find(is_hit).unwrap().1;
        let needs_a_token = template.contains("$leased") || template.contains("$moment");
        if needs_a_token && model.tokens.is_empty()
            || template.contains("$changed") && model.change_tokens.is_empty()
        {
            return self.next(model);
        }
        let text = self.expand(template, model);
        // Whether a copy of a tagged value is a miss is left to the server, and so is what voids a bitmap's token.
        let key = Command::parse(&text).key();
        if text.starts_with("COPY") && !model.tags_of(key).is_empty()
            || text.starts_with("CACHE.BF.BUILD") && matches!(model.data(key), Some(Data::Text(_)))
        {
            return self.next(model);
        }
        (text, self.chance.percent(10))
    }

    /// A key that a read would wait on, if there is one, and a fill for it with a recent token.
    pub fn fill_to_relay(&mut self, model: &Model) -> Option<String> {
        let recent = model.tokens.iter().rev().take(12);
        let grants: Vec<_> = recent.filter(|(key, _)| model.is_awaited(key)).collect();
        let (key, token) =
            (!grants.is_empty() && self.chance.percent(4)).then(|| self.chance.pick(&grants))?;
        let fill = self.chance.pick(&["CACHE.SETJ KEY relayed EX 3600", "CACHE.SETNULL KEY"]);
        let tags = self.chance.pick(&["", "", "TAGS 1 s", "TAGS 2 s t"]);
        Some(format!("{} TOKEN {token} {tags}", fill.replace("KEY", key)))
    }

    fn expand(&mut self, template: &str, model: &Model) -> String {
        let mut words = vec![];
        for part in template.split(' ') {
            if part.starts_with('[') && !self.chance.percent(33) {
                continue;
            }
            let choices: Vec<_> = part.trim_matches(['[', ']']).split('|').collect();
            for word in self.chance.pick(&choices).split('_') {
                words.push(word.strip_prefix('$').map_or(word.into(), |name| self.fill_in(name, model)));
            }
        }
        words.retain(|word| !word.is_empty());
        words.join(" ")
    }

    fn fill_in(&mut self, name: &str, model: &Model) -> String {
        let template = match name {
            "any" => self.chance.pick(&KEYS),
            "key" => {
                let keys = if self.chance.percent(95) { &KEYS[..7] } else { &KEYS };
                self.key = self.chance.pick(keys).into();
                return self.key.clone();
            }
            "lock" | "filter" | "bitmap" => {
                if self.chance.percent(90) {
                    name
                } else {
                    "$any"
                }
            }
            "gate" => {
                let gate = self.expand("$filter|$bitmap", model);
                return if gate == self.key { "missing".into() } else { gate };
            }
            // Mostly the key of a recent token, or of one that holds a permit.
            "leased" => {
                let permits = model.protection.flights.iter().filter(|flight| flight.key.starts_with("c:"));
                let mut grants: Vec<_> = permits.map(|flight| (&flight.key, &flight.token)).collect();
                let recent = self.chance.pick(&[1, 3, 10]);
                grants.extend(model.tokens.iter().rev().take(recent).map(|(key, token)| (key, token)));
                let (key, token) = self.chance.pick(&grants);
                self.token = token.clone();
                self.key = if self.chance.percent(95) { key.clone() } else { self.chance.pick(&KEYS).into() };
                return self.key.clone();
            }
            "changed" => {
                let recent =
                    Vec::from_iter(model.change_tokens.iter().rev().take(self.chance.pick(&[1, 1, 4])));
                (self.key, self.token) = self.chance.pick(&recent).clone();
                return self.key.clone();
            }
            "moment" => {
                let recent = model.records.moments.iter().rev().filter(|(text, _)| text.len() < 48).take(6);
                return self.chance.pick(&Vec::from_iter(recent)).0.clone();
            }
            "token" => return self.token.clone(),
            "parent" if model.tokens.is_empty() || self.chance.percent(60) => "",
            "parent" => {
                let live = model.protection.flights.iter().rev().take(4).map(|flight| &flight.token);
                let tokens: Vec<_> =
                    live.chain(model.tokens.iter().rev().take(4).map(|(_, token)| token)).collect();
                return format!("PARENT {}", self.chance.pick(&tokens));
            }
            "build" => {
                let recent = model.build_tokens.iter().rev().nth(self.chance.pick(&[0, 0, 2]));
                return recent.cloned().unwrap_or("0".repeat(40));
            }
            "group" if self.key.starts_with("c:") => "[GROUP_g|GROUP_h]",
            "group" => "",
            "value" => return format!("{}{}", self.chance.pick(&["v", ""]), 2 + self.chance.below(1000)),
            // A lag hides the jitter that was drawn, which the model would need later.
            "ttl" if model.is_lagging(&self.key) => "$exact",
            "exact" => "PX_1_JITTER_0|EX_3600_JITTER_0|EX_720000_JITTER_0",
            "tags" => "TAGS_0|TAGS_1_s|TAGS_1_t|TAGS_2_t_s|TAGS_3_u_s_u",
            "ttl" => "PX_1_JITTER_0|PX_1|EX_3600|PX_7200000_JITTER_50%|EX_7200_JITTER_30m|EX_720000_JITTER_0",
            "stale" => "||STALE_0|STALE_1ms|STALE_4h|STALE_4h|STALE_forever",
            "caller" => "ann|bob",
            "owner" => "cy|di",
            "item" => "2|3|+3|4|9|20|21|500|word",
            "rate" => "1e-15",
            "rule" => "RATE_0|RATE_1000000|CONCURRENT_0|CALLERRATE_0|IDRANGE_2_5|IDRANGE_5_50|NOLOAD|",
            other => panic!("no template for ${other}"),
        };
        self.expand(template, model)
    }
}
