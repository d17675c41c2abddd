//! Blocked clients.
//!
//! They get no server timeout, whose callback could run after a grant and lose it; deadlines are on the
//! module's timer. The price is that `CLIENT UNBLOCK` doesn't apply to them.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use redis_module::raw::{self, RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::{Ctx, Shared, events, guard};
use crate::domain::queue::Ticket;

static TICKETS: Shared<BTreeMap<usize, Ticket>> = Shared::new(BTreeMap::new());

/// Dropping it releases the server's handle, without a reply.
pub struct BlockedClient {
    handle: *mut RedisModuleBlockedClient,
    answer: Option<Answer>,
}

pub struct Answer {
    /// Runs later in this turn of the event loop, and must not write: a pause may have begun by then.
    pub reply: Box<dyn Fn(&Ctx)>,
    /// Learns whether the reply was sent. `false` is certain; `true` can't promise that it arrives.
    pub receipt: Option<Box<dyn FnOnce(bool)>>,
}

struct Delivery {
    answer: Answer,
    sent: bool,
}

impl BlockedClient {
    /// The context is that of a command for which [`super::Flags::may_block`] holds.
    pub fn block(ctx: &Ctx, ticket: Ticket) -> Self {
        // SAFETY: the context is live, and the handle stays valid until it is unblocked, in `drop`.
        let handle = unsafe {
            let handle = api!(RedisModule_BlockClient)(ctx.0, Some(on_reply), None, Some(on_free), 0);
            api!(RedisModule_SetDisconnectCallback)(handle, Some(on_disconnect));
            handle
        };
        TICKETS.with(|tickets| tickets.insert(handle as usize, ticket));
        Self { handle, answer: None }
    }

    pub fn answer(mut self, answer: Answer) {
        self.answer = Some(answer);
    }
}

impl Drop for BlockedClient {
    fn drop(&mut self) {
        TICKETS.with(|tickets| tickets.remove(&(self.handle as usize)));
        let delivery = self.answer.take().map(|answer| Box::new(Delivery { answer, sent: false }));
        // SAFETY: the handle is unblocked once, here. `on_free` takes the box back.
        unsafe {
            api!(RedisModule_UnblockClient)(self.handle, delivery.map_or(null_mut(), Box::into_raw).cast())
        };
    }
}

unsafe extern "C" fn on_reply(ctx: *mut RedisModuleCtx, _: *mut *mut RedisModuleString, _: c_int) -> c_int {
    guard(|| {
        // SAFETY: the private data is null or the box from `drop`, which nothing else uses now.
        let delivery =
            unsafe { api!(RedisModule_GetBlockedClientPrivateData)(ctx).cast::<Delivery>().as_mut() };
        let ctx = Ctx(ctx);
        match delivery {
            Some(Delivery { answer, sent }) => {
                // A connection that closed in this turn of the event loop is freed only after this callback.
                *sent = answer.receipt.is_none() || !ctx.client_is_closing();
                (answer.reply)(&ctx);
            }
            None => ctx.reply_error(&super::command::INTERNAL_ERROR),
        }
    });
    raw::REDISMODULE_OK as c_int
}

unsafe extern "C" fn on_free(_: *mut RedisModuleCtx, delivery: *mut c_void) {
    if !delivery.is_null() {
        // SAFETY: this is the box from `drop`, and the server passes it here once.
        let Delivery { answer, sent } = *unsafe { Box::from_raw(delivery.cast()) };
        guard(|| answer.receipt.map(|receipt| receipt(sent)));
    }
}

unsafe extern "C" fn on_disconnect(_: *mut RedisModuleCtx, handle: *mut RedisModuleBlockedClient) {
    guard(|| {
        let ticket = TICKETS.with(|tickets| tickets.get(&(handle as usize)).copied());
        ticket.map(events::hooks().client_gone)
    });
}
