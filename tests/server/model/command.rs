//! Reads back a well-formed command that the generator wrote.

pub const HOUR: i64 = 3_600_000;
pub const NEVER: i64 = i64::MAX;

pub struct Command<'a> {
    pub name: &'a str,
    pub arguments: Vec<&'a str>,
}

pub fn duration(text: &str) -> i64 {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[digits.len()..] {
        "forever" => return NEVER,
        "" | "ms" => 1,
        "m" => 60_000,
        "h" => HOUR,
        other => panic!("the model has no unit {other}"),
    };
    digits.parse::<i64>().unwrap() * unit
}

impl<'a> Command<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut words = text.split_whitespace();
        Self { name: words.next().unwrap(), arguments: words.collect() }
    }

    pub fn key(&self) -> &'a str {
        self.arguments.first().unwrap_or(&"")
    }

    pub fn has(&self, words: &[&str]) -> bool {
        self.arguments.iter().any(|argument| words.contains(argument))
    }

    /// All that follows an option's name.
    pub fn after(&self, option: &str) -> Option<&[&'a str]> {
        self.arguments.iter().position(|word| *word == option).map(|at| &self.arguments[at + 1..])
    }

    pub fn option(&self, option: &str) -> Option<&'a str> {
        self.after(option).map(|rest| rest[0])
    }

    pub fn number(&self, option: &str) -> Option<i64> {
        self.option(option).map(duration)
    }

    pub fn ttl(&self) -> Option<i64> {
        self.number("EX").map(|seconds| seconds * 1000).or(self.number("PX"))
    }
}
