//! `CACHE.PLAIN`: a plain command whose keys may hold entries.

use cacheguard_core::cache::update::Event;
use cacheguard_core::error::{Error, Result};
use cacheguard_core::plain::commands::{self, Action, PlainCommand};
use cacheguard_core::plain::view::{self, Aftermath, Reported};
use cacheguard_core::time::Time;

use super::{clock, filter, strays};
use crate::commands::recent;
use crate::host::acl::Permission;
use crate::host::native::{NativeReply, Refusal, Replicated};
use crate::host::{Call, INTERNAL_ERROR, Keyspace, Read, Str, Write, command_filter, entry_names, server};

/// One call of a plain command. `words` starts with its name.
struct Plain<'a> {
    command: &'static PlainCommand,
    action: Action,
    words: &'a [Str],
    now: Time,
    look: Read,
}

/// A key of the command that holds an entry. `fresh_until` is `None` unless that counts as a string.
struct Met<'a> {
    index: usize,
    name: &'a Str,
    fresh_until: Option<Time>,
}

pub fn run(call: &mut Call, words: &[Str]) -> Result<()> {
    if call.ctx.caller_must_log_in() {
        return Err(Error::NotLoggedIn);
    }
    let command = words.first().and_then(|name| filter::find(call.ctx, name.bytes())).ok_or(Error::Arity)?;
    let flags = call.ctx.flags();
    let (now, look) = (clock::now(call.ctx, flags), Read::uncounted(flags));
    let plain = Plain { command, action: command.action_with(words.len()), words, now, look };
    strays::look_soon(call.ctx);
    let entries = plain.entries(&mut call.keys);
    // A primary sends only what has the same effect on its replica's entries as on its own.
    if entries.is_empty() || !command_filter::is_on(call.ctx) || flags.is_replayed() {
        return plain.as_it_is(call);
    }
    match plain.action {
        Action::Count | Action::Delete | Action::Ttl(_) | Action::GetMany => {
            plain.mending_its_reply(call, entries)
        }
        action => match call.ctx.user_may_run(words) {
            Permission::Denied => plain.as_it_is(call),
            Permission::Granted if matches!(action, Action::Get | Action::Length) => plain.answer(call),
            Permission::Granted | Permission::Unknown => plain.with_stand_ins(call, &entries),
        },
    }
}

impl<'a> Plain<'a> {
    fn keys(&self) -> impl Iterator<Item = &'a Str> + use<'a> {
        let words = self.words;
        self.command.key_places(words.len(), |place| words[place].bytes()).map(move |place| &words[place])
    }

    fn entries(&self, keys: &mut Keyspace) -> Vec<Met<'a>> {
        let look = |(index, name): (usize, &'a Str)| {
            entry_names::may_include(keys.ctx(), name.bytes()).then_some(())?;
            let key = keys.cache(name, self.look);
            key.is_entry().then(|| Met {
                index,
                name,
                fresh_until: key.as_plain(self.now).map(|it| it.expires),
            })
        };
        self.keys().enumerate().filter_map(look).collect()
    }

    fn natively<'c>(&self, keys: &mut Keyspace<'c>, how: Replicated) -> Result<NativeReply<'c>, Refusal> {
        let (ctx, reply) = (keys.ctx(), keys.run_natively(self.command.name, &self.words[1..], how)?);
        if self.action == Action::Delete && !reply.is_error() && command_filter::is_on(ctx) {
            recent::record(ctx, |recent, now| {
                self.keys().for_each(|key| recent.note_key(ctx.db(), key.bytes(), now))
            });
        }
        Ok(reply)
    }

    fn as_it_is(&self, call: &mut Call) -> Result<()> {
        // Valkey 9.1 leaks the error of such a command into the next one that a module calls.
        if self.gives_and_changes_a_value()
            && server::is_valkey()
            && call.ctx.user_may_run(self.words) != Permission::Denied
        {
            call.keys.cache(&self.words[1], self.look).load(self.now)?;
        }
        match self.natively(&mut call.keys, Replicated::Yes) {
            Ok(reply) => reply.pass_on(call.reply),
            Err(refusal) => self.despite(call, refusal)?,
        }
        Ok(())
    }

    fn gives_and_changes_a_value(&self) -> bool {
        [c"getdel", c"getset"].contains(&self.command.name)
            || self.command.name == c"set" && commands::has_option(self.words, &["GET"])
    }

    /// The server has accepted the command, but takes a key that has since gone from a moving slot for one that has
    /// moved. What a command says of a missing key is known, unless it would create the key.
    fn despite(&self, call: &mut Call, refusal: Refusal) -> Result<()> {
        let name = self.command.name;
        match refusal {
            Refusal::Forbidden => return Err(Error::Forbidden(name)),
            Refusal::Other => return Err(INTERNAL_ERROR),
            Refusal::KeyMoved
                if self.keys().any(|key| call.keys.cache(key, self.look).is_plainly_there(self.now)) =>
            {
                return Err(Error::KeyMoved);
            }
            Refusal::KeyMoved => {}
        }
        match self.action {
            _ if [c"get", c"getdel", c"getex"].contains(&name) => call.reply.nil(),
            Action::Length | Action::Count | Action::Delete | Action::Retime => call.reply.integer(0),
            Action::Ttl(form) => call.reply.integer(view::ttl(None, form, self.now)),
            _ => return Err(Error::KeyMoved),
        }
        Ok(())
    }

    /// The reads that are too common to pay for a stand-in.
    fn answer(&self, call: &mut Call) -> Result<()> {
        let key = call.keys.cache(&self.words[1], Read::Counted);
        let bytes = key.as_plain(self.now).map(|string| string.bytes);
        if self.action == Action::Length {
            call.reply.integer(bytes.map_or(0, |bytes| bytes.len() as i64));
        } else {
            call.reply.optional_bulk(bytes);
        }
        Ok(())
    }

    /// For the commands that take a key of any type, and only count or describe an entry wrongly.
    fn mending_its_reply(&self, call: &mut Call, mut entries: Vec<Met>) -> Result<()> {
        let reply = match self.natively(&mut call.keys, Replicated::Yes) {
            Ok(reply) => reply,
            Err(refusal) => return self.despite(call, refusal),
        };
        match (self.action, reply.reported()) {
            _ if reply.is_error() => reply.pass_on(call.reply),
            (Action::Ttl(form), _) => call.reply.integer(view::ttl(entries[0].fresh_until, form, self.now)),
            (_, Reported::Integer(count)) => {
                entries.retain(|entry| entry.fresh_until.is_none());
                if self.action == Action::Delete {
                    entries.sort_unstable_by_key(|entry| entry.name.bytes());
                    entries.dedup_by_key(|entry| entry.name.bytes());
                }
                call.reply.integer(count - entries.len() as i64);
            }
            _ => {
                call.reply.array(self.words.len() - 1);
                let mut entries = entries.iter().peekable();
                for index in 0..self.words.len() - 1 {
                    let Some(entry) = entries.next_if(|entry| entry.index == index) else {
                        reply.pass_on_element(index, call.reply);
                        continue;
                    };
                    let key = call.keys.cache(entry.name, self.look);
                    call.reply.optional_bulk(key.as_plain(self.now).map(|string| string.bytes));
                }
            }
        }
        Ok(())
    }

    /// The command isn't replicated, since a replica's clock could find the same entry fresh or not. Its result is.
    fn with_stand_ins(&self, call: &mut Call, entries: &[Met]) -> Result<()> {
        let (keys, has_bytes) = (&mut call.keys, self.command.reads_the_value(self.words));
        let mut asides = Vec::from_iter(self.keys().map(|_| None));
        for Met { index, name, .. } in entries {
            asides[*index] = keys.cache(name, Write).set_aside(self.now, has_bytes);
        }
        let outcome = self.natively(keys, Replicated::No);
        let reported = outcome.as_ref().map_or(Reported::Other, NativeReply::reported);
        let has_run = outcome.as_ref().is_ok_and(|reply| !reply.is_error());
        let word = |place| self.words.get(place).map_or(&[][..], Str::bytes);
        let is_removal = has_run && self.command.is_removal(word, self.now);
        for ((index, name), aside) in self.keys().enumerate().zip(asides) {
            let existed = aside.as_ref().is_some_and(|aside| aside.stand_in().is_some());
            let is_reported = view::reports_write(self.command.keys, index, reported)
                || has_run && self.command.is_sure_to_write(self.words, existed);
            let Some(aside) = aside else {
                if is_reported {
                    keys.cache(name, Write).keep_as_it_is(None);
                }
                continue;
            };
            let key = keys.cache(name, Write);
            match view::aftermath(self.action, aside.stand_in(), key.as_plain(self.now), is_reported) {
                Aftermath::Replaced => key.keep_as_it_is(Some(aside)),
                Aftermath::Untouched => {
                    key.put_back(aside);
                    if is_removal {
                        keys.cache(name, Write).delete();
                    }
                }
                Aftermath::Retimed(until) => {
                    key.put_back(aside);
                    keys.cache(name, Write).edit(Event::Expire, |entry| entry.keep_fresh_until(until));
                }
            }
        }
        match outcome {
            Ok(reply) => reply.pass_on(call.reply),
            Err(refusal) => self.despite(call, refusal)?,
        }
        Ok(())
    }
}
