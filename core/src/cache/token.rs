//! Lease tokens.
//!
//! A token describes its own lease and is signed with a secret kept in the key. So a key honours any number
//! of earlier tokens without listing them, and dropping the secret voids them all.

use siphasher::sip::SipHasher13;

use crate::time::{Millis, Time};

const TIME_BITS: u32 = 44;
const LEASE_BITS: u32 = 30;
pub const SERIAL_BITS: u32 = 22;
const TERMS_BYTES: usize = ((TIME_BITS + LEASE_BITS + SERIAL_BITS) / 8) as usize;
const SIGNATURE_BYTES: usize = 8;
const BYTES: usize = SIGNATURE_BYTES + TERMS_BYTES;

/// The longest lease that the settings allow: a week, which fits `LEASE_BITS`.
pub const MAX_LEASE: Millis = Millis(7 * 24 * 3_600_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token {
    terms: u128,
    signature: u64,
}

fn low(number: u128, bits: u32) -> u128 {
    number & ((1 << bits) - 1)
}

fn sign(secret: u64, terms: u128) -> u64 {
    SipHasher13::new_with_keys(secret, !secret).hash(&terms.to_le_bytes()[..TERMS_BYTES])
}

impl Token {
    pub fn new(secret: u64, granted: Time, lease: Millis, serial: u32) -> Self {
        let terms = low(granted.0 as u128, TIME_BITS) << (LEASE_BITS + SERIAL_BITS)
            | low(lease.0 as u128, LEASE_BITS) << SERIAL_BITS
            | low(serial.into(), SERIAL_BITS);
        Self { terms, signature: sign(secret, terms) }
    }

    pub fn is_signed_with(&self, secret: u64) -> bool {
        self.signature == sign(secret, self.terms)
    }

    /// Tells this token from the others of its key.
    pub fn id(&self) -> u32 {
        self.signature as u32
    }

    /// Counts the leases that a node has granted, and wraps.
    pub fn serial(&self) -> u32 {
        low(self.terms, SERIAL_BITS) as u32
    }

    pub fn granted(&self) -> Time {
        Time((self.terms >> (LEASE_BITS + SERIAL_BITS)) as i64)
    }

    /// When the lease ends unless it is extended.
    pub fn first_end(&self) -> Time {
        self.granted().plus(Millis(low(self.terms >> SERIAL_BITS, LEASE_BITS) as i64))
    }

    pub fn to_text(self) -> [u8; 2 * BYTES] {
        let mut bytes = [0; BYTES];
        bytes[..SIGNATURE_BYTES].copy_from_slice(&self.signature.to_le_bytes());
        bytes[SIGNATURE_BYTES..].copy_from_slice(&self.terms.to_le_bytes()[..TERMS_BYTES]);
        *const_hex::Buffer::<BYTES>::new().const_format(&bytes).as_byte_array()
    }

    pub fn from_text(text: &[u8]) -> Option<Self> {
        let text: &[u8; 2 * BYTES] = text.try_into().ok()?;
        let bytes: [u8; BYTES] = const_hex::decode_to_array(text).ok()?;
        let (signature, stored_terms) = bytes.split_first_chunk()?;
        let mut terms = [0; 16];
        terms[..TERMS_BYTES].copy_from_slice(stored_terms);
        Some(Self { terms: u128::from_le_bytes(terms), signature: u64::from_le_bytes(*signature) })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn survives_its_text(secret: u64, now in 0..1i64 << 43, lease in 1..=MAX_LEASE.0, serial: u32) {
            let token = Token::from_text(&Token::new(secret, Time(now), Millis(lease), serial).to_text()).unwrap();
            prop_assert!(token.is_signed_with(secret));
            prop_assert_eq!((token.granted(), token.first_end()), (Time(now), Time(now + lease)));
        }

        #[test]
        fn any_changed_digit_breaks_the_signature(secret: u64, at in 0..2 * BYTES) {
            let mut text = Token::new(secret, Time(5), Millis(100), 1).to_text();
            text[at] = if text[at] == b'0' { b'1' } else { b'0' };
            prop_assert!(!Token::from_text(&text).unwrap().is_signed_with(secret));
        }
    }

    #[test]
    fn refuses_other_text() {
        for text in ["", "abc", &"g".repeat(40), &"0".repeat(42), &format!("0x{}", "0".repeat(38))] {
            assert_eq!(Token::from_text(text.as_bytes()), None, "{text}");
        }
    }
}
