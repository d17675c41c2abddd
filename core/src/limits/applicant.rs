use super::policy::Scope;
use crate::cache::hedge::Hedger;
use crate::cache::token::Token;

/// Who asks to load which scope.
#[derive(Clone, Copy, Default)]
pub struct Applicant<'a> {
    pub db: i32,
    pub key: &'a [u8],
    pub scope: Scope,
    pub caller: Option<&'a [u8]>,
    pub group: Option<&'a [u8]>,
    pub parent: Option<Token>,
    /// The lease is to stand beside the key's newest, so the key may not know it from its others.
    pub is_beside: bool,
    /// It already waits for a permit. Rates are then checked only once a permit is free, so that it isn't shed
    /// just because the caller ahead of it has spent the budget.
    pub is_queued: bool,
    pub hedger: Option<Hedger>,
    /// It can wait for the automatic limit, here or by asking again.
    pub would_queue: bool,
}
