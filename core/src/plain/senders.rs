//! Who sends a `DEL`. The filter is told neither a command's database nor whether the server will let it run.
//!
//! Asking the server about a client costs more than the `DEL`, so its answer is kept until that client could have changed it.

const PLACES: usize = 2048;

/// A client that has logged in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    pub db: i32,
    pub may_delete_any_key: bool,
}

pub struct Senders {
    /// A client's id picks its place.
    known: [Option<(u64, Sender)>; PLACES],
    /// Whose script runs, unless that has selected another database.
    script_caller: Option<u64>,
    /// A script that waits out a pause isn't seen again when it runs. This counts down the rounds of housekeeping after that.
    has_postponed_scripts: u8,
    /// No client has logged in or left database 0, so it doesn't matter who sends a command. Redis 7.0 doesn't say.
    pub are_all_alike: bool,
    /// `SELECT` has its usual name.
    pub sees_selects: bool,
    /// A command that changes users may still be queued.
    may_be_outdated: bool,
}

impl Senders {
    pub const NONE: Self = Self {
        known: [None; PLACES],
        script_caller: None,
        has_postponed_scripts: 0,
        are_all_alike: false,
        sees_selects: false,
        may_be_outdated: false,
    };

    pub fn start(&mut self, sees_selects: bool, has_clients: bool) {
        *self = Self { sees_selects, are_all_alike: sees_selects && !has_clients, ..Self::NONE };
    }

    #[inline]
    pub fn find(&self, client: u64) -> Option<Sender> {
        self.known[client as usize % PLACES].filter(|(own, _)| *own == client).map(|(_, sender)| sender)
    }

    pub fn learn(&mut self, client: u64, sender: Sender) {
        self.known[client as usize % PLACES] = Some((client, sender));
    }

    pub fn forget(&mut self, client: u64) {
        self.known[client as usize % PLACES] = None;
    }

    /// Users are about to change.
    pub fn forget_all(&mut self) {
        (self.known, self.may_be_outdated, self.are_all_alike) = ([None; PLACES], true, false);
    }

    /// `None` if it is no longer known in which database the script's commands run.
    pub fn note_script(&mut self, caller: Option<u64>, is_paused: bool) {
        self.script_caller = caller;
        if is_paused {
            self.has_postponed_scripts = 2;
        }
    }

    pub fn script_caller(&self) -> Option<u64> {
        self.script_caller.filter(|_| self.has_postponed_scripts == 0)
    }

    pub fn housekeeping(&mut self, is_paused: bool) {
        self.script_caller = None;
        self.has_postponed_scripts = self.has_postponed_scripts.saturating_sub((!is_paused).into());
        if std::mem::take(&mut self.may_be_outdated) {
            self.known = [None; PLACES];
        }
    }
}
