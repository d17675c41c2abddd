//! Blocked clients.
//!
//! They get no server timeout, whose callback could run after a grant and lose it; deadlines are on the
//! module's timer. The price is that `CLIENT UNBLOCK` doesn't apply to them.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use redis_module::raw::{self, RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::clients::ClientId;
use super::{Ctx, InServer, Replier, Shared, catch_panic};

/// Names a blocked client. Tickets rise with arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

static TICKETS: Shared<BTreeMap<usize, Ticket>> = Shared::new(BTreeMap::new());
static ON_GONE: OnceLock<fn(&InServer, Ticket)> = OnceLock::new();

pub(super) fn start(on_gone: fn(&InServer, Ticket)) {
    ON_GONE.get_or_init(|| on_gone);
}

/// Dropping it without an answer sends the client an error.
pub struct BlockedClient {
    pub id: ClientId,
    handle: *mut RedisModuleBlockedClient,
    answer: Option<Answer>,
}

/// Runs later in this turn of the event loop, when a `CLIENT PAUSE` may have begun. So it can only reply.
pub type Reply = Box<dyn Fn(&Replier)>;

/// Learns whether a reply was sent. `false` is certain; `true` can't promise that it arrives.
pub type Receipt = Box<dyn FnOnce(&InServer, bool)>;

pub struct Answer {
    pub reply: Reply,
    pub receipt: Option<Receipt>,
}

struct Delivery {
    handle: *mut RedisModuleBlockedClient,
    answer: Option<Answer>,
    sent: bool,
}

impl BlockedClient {
    /// Takes over the reply of a command for which [`super::Flags::may_block`] holds.
    pub fn block(ctx: &Ctx, reply: &Replier, ticket: Ticket) -> Self {
        // SAFETY: the context is live, and the handle stays valid until it is unblocked, in `drop`.
        let handle = unsafe {
            let handle = api!(RedisModule_BlockClient)(reply.next(0), Some(on_reply), None, Some(on_free), 0);
            api!(RedisModule_SetDisconnectCallback)(handle, Some(on_disconnect));
            handle
        };
        TICKETS.with(ctx, |tickets| tickets.insert(handle as usize, ticket));
        Self { id: ctx.client_id(), handle, answer: None }
    }

    pub fn answer(mut self, answer: Answer) {
        self.answer = Some(answer);
    }
}

impl Drop for BlockedClient {
    fn drop(&mut self) {
        let delivery = Box::new(Delivery { handle: self.handle, answer: self.answer.take(), sent: false });
        // SAFETY: the handle is unblocked once, here, which any thread may do. `on_free` takes the box back.
        unsafe { api!(RedisModule_UnblockClient)(self.handle, Box::into_raw(delivery).cast()) };
    }
}

unsafe extern "C" fn on_reply(ctx: *mut RedisModuleCtx, _: *mut *mut RedisModuleString, _: c_int) -> c_int {
    // SAFETY: the private data is the box from `drop`, which nothing else uses now.
    let delivery = unsafe { api!(RedisModule_GetBlockedClientPrivateData)(ctx).cast::<Delivery>().as_mut() };
    let ctx = Ctx(ctx);
    Replier::exactly_once(&ctx, |reply| {
        let Some(Delivery { answer: Some(answer), sent, .. }) = delivery else {
            return Err(super::INTERNAL_ERROR);
        };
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
        let Delivery { handle, answer, sent } = *unsafe { Box::from_raw(delivery.cast()) };
        let ctx = Ctx(ctx);
        catch_panic(|| {
            TICKETS.with(&ctx, |tickets| tickets.remove(&(handle as usize)));
            answer.and_then(|answer| answer.receipt).map(|receipt| receipt(&ctx, sent))
        });
    }
}

unsafe extern "C" fn on_disconnect(ctx: *mut RedisModuleCtx, handle: *mut RedisModuleBlockedClient) {
    let ctx = Ctx(ctx);
    catch_panic(|| {
        let ticket = TICKETS.with(&ctx, |tickets| tickets.get(&(handle as usize)).copied());
        ticket.zip(ON_GONE.get()).map(|(ticket, on_gone)| on_gone(&ctx, ticket))
    });
}
