use super::*;

const LATE: Millis = Millis(1000);

/// A key's leases, each of 100 ms.
#[derive(Default)]
struct Key {
    load: Option<Load>,
    granted_in_pass: Vec<Token>,
}

impl Key {
    fn lease(&mut self, now: i64) -> Token {
        let token = Token::new(7, Time(now), Millis(100), now as u32);
        if self.load.is_some() && self.state(now) == Loading::Passing {
            self.granted_in_pass.push(token);
        }
        self.load = Some(Load::granted(Grant { secret: 7, token }, self.load.take(), LATE));
        token
    }

    fn load(&self) -> &Load {
        self.load.as_ref().unwrap()
    }

    fn state(&self, now: i64) -> Loading {
        self.load().state(Time(now))
    }

    fn fills(&self, token: Token, now: i64) -> bool {
        self.load().accepts_fill(token, Time(now), LATE) && Time(now) < self.load().ends(LATE)
    }

    fn claim(&self, token: Token) -> Claim {
        Claim { token, is_live_beside: self.granted_in_pass.contains(&token) }
    }

    fn abort(&mut self, token: Token, how: Abort, now: i64) -> bool {
        let claim = self.claim(token);
        self.load.as_mut().unwrap().abort(claim, how, Time(now), LATE)
    }

    fn extend(&mut self, token: Token, lease: i64, now: i64) -> bool {
        let claim = self.claim(token);
        self.load.as_mut().unwrap().extend(claim, Millis(lease), Time(now), LATE)
    }

    /// From 10 to 60.
    fn passing() -> Self {
        let mut key = Self::default();
        let token = key.lease(0);
        assert!(key.abort(token, Abort::Pass(Millis(50)), 10));
        key
    }
}

#[test]
fn each_token_fills_until_its_own_late_fill_ends() {
    let mut key = Key::default();
    let [first, second] = [0, 500].map(|now| key.lease(now));
    assert!(key.fills(first, 1099) && !key.fills(first, 1100) && key.fills(second, 1599));
    assert!(!key.fills(Token::new(8, Time(500), Millis(100), 500), 501));
}

#[test]
fn an_extension_counts_after_the_lease_is_succeeded() {
    let mut key = Key::default();
    let first = key.lease(0);
    assert!(key.extend(first, 5000, 50));
    key.lease(5500);
    assert!(key.fills(first, 6049) && !key.fills(first, 6050));
}

#[test]
fn only_the_newest_lease_aborts_and_only_once() {
    for how in [Abort::Retry(Millis(50)), Abort::Pass(Millis(50))] {
        let mut key = Key::default();
        let [first, second] = [0, 200].map(|now| key.lease(now));
        assert!(!key.abort(first, how, 210) && key.abort(second, how, 210) && !key.abort(second, how, 211));
        assert!([Loading::BackingOff { until: Time(260) }, Loading::Passing].contains(&key.state(259)));
        assert_eq!(key.state(260), Loading::Idle);
        assert!(key.fills(first, 220) && key.fills(second, 220) && !key.extend(second, 100, 220));
    }
}

#[test]
fn a_lapsed_lease_is_not_revived() {
    let mut key = Key::default();
    let token = key.lease(0);
    assert!(!key.extend(token, 100, 100));
}

#[test]
fn the_list_of_extended_leases_is_bounded() {
    for mut key in [Key::default(), Key::passing()] {
        for now in 10..60 {
            let token = key.lease(now);
            assert!(key.extend(token, 1, now));
        }
        assert_eq!(key.load().extended_others().len(), MAX_EXTENDED);
    }
}

#[test]
fn the_tokens_of_a_pass_fill_after_it_and_nobody_waits_for_them() {
    let mut key = Key::passing();
    let [plain, extended, aborted] = [20, 21, 22].map(|now| key.lease(now));
    assert!(key.extend(extended, 5000, 30) && key.abort(aborted, Abort::Plain, 30));
    assert_eq!([key.state(59), key.state(60)], [Loading::Passing, Loading::Idle]);
    key.lease(70);
    assert!(key.fills(plain, 1119) && !key.fills(plain, 1120) && key.fills(aborted, 1119));
    assert!(key.fills(extended, 6029) && !key.fills(extended, 6030));
    key.lease(6030);
    assert_eq!(key.load().others, None);
}

#[test]
fn a_token_of_a_pass_renews_it_or_starts_a_back_off() {
    let mut key = Key::passing();
    let tokens = [20, 21, 22].map(|now| key.lease(now));
    assert!(key.abort(tokens[0], Abort::Pass(Millis(50)), 70));
    assert_eq!(key.state(119), Loading::Passing);
    assert!(key.abort(tokens[1], Abort::Retry(Millis(500)), 80));
    assert_eq!(key.state(80), Loading::BackingOff { until: Time(580) });
    assert!(key.abort(tokens[2], Abort::Pass(Millis(5)), 90));
    assert_eq!([key.state(94), key.state(95)], [Loading::Passing, Loading::Idle]);
}

#[test]
fn a_straggler_from_a_pass_leaves_a_later_lease_alone() {
    let mut key = Key::passing();
    let [straggler, newest] = [50, 70].map(|now| key.lease(now));
    assert!(key.abort(straggler, Abort::Retry(Millis(500)), 80));
    assert_eq!(key.state(80), Loading::Leased { until: Time(170) });
    assert!(key.extend(newest, 100, 90));
}

#[test]
fn another_node_can_fill_with_a_token_of_a_pass_but_not_abort_or_extend_it() {
    let mut key = Key::passing();
    let token = key.lease(20);
    key.granted_in_pass.clear();
    assert!(!key.abort(token, Abort::Plain, 30) && !key.extend(token, 9, 30) && key.fills(token, 30));
}

#[test]
fn a_back_off_from_a_pass_revives_no_token() {
    let mut key = Key::default();
    let first = key.lease(0);
    assert!(key.abort(first, Abort::Pass(Millis(5000)), 10));
    let failed = key.lease(1000);
    assert!(key.abort(failed, Abort::Retry(Millis(500)), 1050));
    assert!(!key.fills(first, 1051) && key.fills(failed, 2549));
}
