//! Blocked clients.
//!
//! They get no server timeout, whose callback could run after a grant and lose it; deadlines are on the
//! module's timer. The price is that `CLIENT UNBLOCK` doesn't apply to them.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use redis_module::raw::{self, RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::{Ctx, InServer, Replier, Shared, events, guard};

/// Names a blocked client. Tickets rise with arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

static TICKETS: Shared<BTreeMap<usize, Ticket>> = Shared::new(BTreeMap::new());

/// Dropping it without an answer sends the client an error.
pub struct BlockedClient {
    handle: *mut RedisModuleBlockedClient,
    answer: Option<Answer>,
}

/// Runs later in this turn of the event loop, when a pause may have begun. So it can only reply.
pub type Reply = Box<dyn Fn(&Replier)>;

/// Learns whether a reply was sent. `false` is certain; `true` can't promise that it arrives.
pub type Receipt = Box<dyn FnOnce(&InServer, bool)>;

pub struct Answer {
    pub reply: Reply,
    pub receipt: Option<Receipt>,
}

struct Delivery {
    answer: Answer,
    sent: bool,
}

impl BlockedClient {
    /// Takes over the reply of a command for which [`super::Flags::may_block`] holds.
    pub fn block(server: &InServer, reply: &Replier, ticket: Ticket) -> Self {
        // SAFETY: the context is live, and the handle stays valid until it is unblocked, in `drop`.
        let handle = unsafe {
            let handle = api!(RedisModule_BlockClient)(reply.next(0), Some(on_reply), None, Some(on_free), 0);
            api!(RedisModule_SetDisconnectCallback)(handle, Some(on_disconnect));
            handle
        };
        TICKETS.with(server, |tickets| tickets.insert(handle as usize, ticket));
        Self { handle, answer: None }
    }

    pub fn answer(mut self, answer: Answer) {
        self.answer = Some(answer);
    }
}

impl Drop for BlockedClient {
    fn drop(&mut self) {
        // SAFETY: a blocked client is made in a callback and can't be sent to another thread.
        TICKETS.with(unsafe { InServer::assume() }, |tickets| tickets.remove(&(self.handle as usize)));
        let delivery = self.answer.take().map(|answer| Box::new(Delivery { answer, sent: false }));
        // SAFETY: the handle is unblocked once, here. `on_free` takes the box back.
        unsafe {
            api!(RedisModule_UnblockClient)(self.handle, delivery.map_or(null_mut(), Box::into_raw).cast())
        };
    }
}

unsafe extern "C" fn on_reply(ctx: *mut RedisModuleCtx, _: *mut *mut RedisModuleString, _: c_int) -> c_int {
    // SAFETY: the private data is null or the box from `drop`, which nothing else uses now.
    let delivery = unsafe { api!(RedisModule_GetBlockedClientPrivateData)(ctx).cast::<Delivery>().as_mut() };
    let ctx = Ctx(ctx);
    Replier::exactly_once(&ctx, |reply| {
        let Delivery { answer, sent } = delivery.ok_or(super::INTERNAL_ERROR)?;
        // A connection that closed in this turn of the event loop is freed only after this callback.
        *sent = answer.receipt.is_none() || !ctx.client_is_closing();
        (answer.reply)(reply);
        Ok(())
    });
    raw::REDISMODULE_OK as c_int
}

unsafe extern "C" fn on_free(ctx: *mut RedisModuleCtx, delivery: *mut c_void) {
    if !delivery.is_null() {
        // SAFETY: this is the box from `drop`, and the server passes it here once.
        let Delivery { answer, sent } = *unsafe { Box::from_raw(delivery.cast()) };
        guard(|| answer.receipt.map(|receipt| receipt(&Ctx(ctx), sent)));
    }
}

unsafe extern "C" fn on_disconnect(ctx: *mut RedisModuleCtx, handle: *mut RedisModuleBlockedClient) {
    let ctx = Ctx(ctx);
    guard(|| {
        let ticket = TICKETS.with(&ctx, |tickets| tickets.get(&(handle as usize)).copied());
        ticket.map(|ticket| (events::hooks().client_gone)(&ctx, ticket))
    });
}
