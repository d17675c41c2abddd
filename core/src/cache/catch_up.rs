//! An entry as it is after the invalidations of its tags, before the sweep has stored that.

use super::caps::Caps;
use super::entry::Entry;
use crate::tags::effect::Effect;
use crate::tags::registry::{Missed, Registry};
use crate::time::Millis;

/// `None` if the entry has missed no invalidation. It keeps its tags until it is swept.
pub fn caught_up(entry: &Entry, registry: &Registry, late_fill: Millis) -> Option<Entry> {
    let tagging = entry.tagging()?;
    let mut caught_up = match registry.missed(tagging)? {
        Missed::Invalidations(effects) => applied(entry, &effects, late_fill),
        Missed::Flush => Entry::VACANT,
    };
    caught_up.set_tagging(Some(tagging));
    Some(caught_up)
}

/// `effects` are in order. Applying them again changes nothing more.
pub fn applied(entry: &Entry, effects: &[Effect], late_fill: Millis) -> Entry {
    // The usual case needs no copy of the value.
    if let (Some(first @ Effect { soft: Millis::ZERO, .. }), None) = (effects.first(), entry.lag()) {
        let lag = first.lag().filter(|_| !entry.is_spent(first.at, late_fill));
        return Entry::VACANT.with_caps(Caps::of_lag(lag));
    }
    let mut entry = entry.clone();
    _ = effects.iter().all(|effect| apply(*effect, &mut entry, late_fill));
    entry
}

/// Returns whether the key still carries its tags.
fn apply(effect: Effect, entry: &mut Entry, late_fill: Millis) -> bool {
    entry.settle(effect.at);
    if entry.is_spent(effect.at, late_fill) {
        entry.vacate();
        return false;
    }
    let keeps_value = effect.soft > Millis::ZERO && entry.bytes().is_some();
    if keeps_value {
        entry.soften(effect.at.plus(effect.soft))
    } else {
        entry.vacate()
    }
    entry.add_lag(effect.lag());
    keeps_value
}
