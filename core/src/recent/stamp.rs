//! Stamps, and the tokens of changes. Each has a length of its own as text, which tells it from a lease's token.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::clock::Tick;

/// A moment on the node that gave it. It is signed, so that no other node or run takes it for one of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    tick: u64,
    signature: u64,
}

/// Against damage and mix-ups only. Whoever forges a stamp gains nothing over a write without a condition.
fn sign(secret: u64, tick: u64) -> u64 {
    xxh3_64_with_seed(&tick.to_le_bytes(), secret)
}

fn to_text<const WORDS: usize, const DIGITS: usize>(words: [u64; WORDS]) -> [u8; DIGITS] {
    let mut text = [0; DIGITS];
    _ = const_hex::encode_to_slice(words.map(u64::to_be_bytes).as_flattened(), &mut text);
    text
}

fn from_text<const WORDS: usize>(text: &[u8]) -> Option<[u64; WORDS]> {
    let mut words = [[0; 8]; WORDS];
    // The length is checked first, since the decoder would skip a leading `0x`.
    (text.len() == 16 * WORDS).then(|| const_hex::decode_to_slice(text, words.as_flattened_mut()).ok())??;
    Some(words.map(u64::from_be_bytes))
}

impl Stamp {
    pub(super) fn new(secret: u64, Tick(tick): Tick) -> Self {
        Self { tick: tick as u64, signature: sign(secret, tick as u64) }
    }

    pub(super) fn tick(self, secret: u64) -> Option<Tick> {
        (self.signature == sign(secret, self.tick)).then_some(Tick(self.tick as i64))
    }

    pub fn to_text(self) -> [u8; 32] {
        to_text([self.tick, self.signature])
    }

    pub fn from_text(text: &[u8]) -> Option<Self> {
        from_text(text).map(|[tick, signature]| Self { tick, signature })
    }
}

/// What `CACHE.CHANGING` gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChangeToken {
    /// Random. The key knows the change by it.
    pub id: u64,
    pub opened: Stamp,
}

impl ChangeToken {
    /// These bits of the id are 0 only for a change with `KEEP`, so that any node can tell.
    const NOT_KEPT: u64 = 0xffff;

    pub fn new_id(random: u64, is_kept: bool) -> u64 {
        if is_kept { random & !Self::NOT_KEPT } else { random | 1 }
    }

    pub fn is_kept(self) -> bool {
        self.id & Self::NOT_KEPT == 0
    }

    /// The stamp is mixed into the id, so that a token with any damage is that of no change.
    pub fn to_text(self) -> [u8; 48] {
        let Stamp { tick, signature } = self.opened;
        to_text([tick, signature, self.id ^ tick ^ signature])
    }

    pub fn from_text(text: &[u8]) -> Option<Self> {
        let [tick, signature, mixed] = from_text(text)?;
        Some(Self { id: mixed ^ tick ^ signature, opened: Stamp { tick, signature } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn damaged<const DIGITS: usize>(text: [u8; DIGITS]) -> impl Iterator<Item = [u8; DIGITS]> {
        (0..DIGITS).map(move |place| {
            let mut text = text;
            text[place] = if text[place] == b'0' { b'1' } else { b'0' };
            text
        })
    }

    #[test]
    fn any_changed_digit_makes_it_another() {
        let (stamp, secret) = (Stamp::new(7, Tick(1234)), 7);
        assert_eq!(
            [secret, 8].map(|it| Stamp::from_text(&stamp.to_text())?.tick(it)),
            [Some(Tick(1234)), None]
        );
        assert!(damaged(stamp.to_text()).all(|text| Stamp::from_text(&text).unwrap().tick(secret).is_none()));
        let change = ChangeToken { id: 99, opened: stamp };
        assert_eq!(ChangeToken::from_text(&change.to_text()), Some(change));
        assert!(damaged(change.to_text()).all(|text| ChangeToken::from_text(&text).unwrap().id != 99));
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", &"g".repeat(32), &"0".repeat(40), &format!("0x{}", "0".repeat(32))] {
            assert_eq!(Stamp::from_text(text.as_bytes()), None, "{text}");
        }
    }
}
