//! Credit flow control for one end of a queue pair.
//!
//! A credit is the right to one of the peer's posted receives. Credits go back in the header of
//! any message, or in a message of their own, which uses one of a few reserved receives.

use super::Queue;

/// What a header gives back to the peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Grant {
    /// Receives for data that have been posted again.
    pub credits: u16,
    /// Reserved receives that have been posted again.
    pub reserved: u8,
}

/// The peer used or gave back more than it had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("more credits than there are")]
#[non_exhaustive]
pub struct Overdrawn;

/// The counters of one end. The comments give openib's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Credits {
    queue: Queue,
    /// `sd_credits`.
    held: u32,
    /// `rd_posted`.
    posted: u32,
    /// `rd_credits`.
    owed: u32,
    /// `cm_sent`.
    updates_unreturned: u32,
    /// `cm_received`.
    reserved_used: u32,
    /// `cm_return`.
    reserved_owed: u32,
}

impl Credits {
    /// Each end starts with all of its credits, before the other has posted anything. The owner
    /// posts [`Credits::receives`] before it lets the peer send.
    pub fn new(queue: Queue) -> Self {
        Self {
            queue,
            held: queue.num,
            posted: queue.num,
            owed: 0,
            updates_unreturned: 0,
            reserved_used: 0,
            reserved_owed: 0,
        }
    }

    /// How many receives to post at the start.
    pub fn receives(&self) -> u32 {
        self.queue.num + self.queue.reserve
    }

    /// How many data messages this end may send.
    pub fn held(&self) -> u32 {
        self.held
    }

    /// How many it believes that the peer may send.
    pub fn granted(&self) -> u32 {
        self.posted.saturating_sub(self.owed)
    }

    /// Spends a credit on a data message, if there is one, and returns the message's header.
    pub fn spend(&mut self) -> Option<Grant> {
        self.held = self.held.checked_sub(1)?;
        Some(self.grant())
    }

    /// The header of a credit message, if one is due and allowed.
    pub fn update(&mut self) -> Option<Grant> {
        if self.owed < self.queue.window || self.updates_unreturned + 1 >= self.queue.reserve {
            return None;
        }
        self.updates_unreturned += 1;
        Some(self.grant())
    }

    /// Takes a message's header, and returns how many receives to post now.
    pub fn received(&mut self, grant: Grant, is_update: bool) -> Result<u32, Overdrawn> {
        self.held = Some(self.held + u32::from(grant.credits))
            .filter(|&held| held <= self.queue.num)
            .ok_or(Overdrawn)?;
        self.updates_unreturned =
            self.updates_unreturned.checked_sub(grant.reserved.into()).ok_or(Overdrawn)?;
        if is_update {
            self.reserved_used += 1;
            let due = if self.reserved_used >= self.queue.reserve / 4 {
                std::mem::take(&mut self.reserved_used)
            } else {
                0
            };
            self.reserved_owed += due;
            return if self.reserved_owed + self.reserved_used > self.queue.reserve {
                Err(Overdrawn)
            } else {
                Ok(due)
            };
        }
        if self.granted() == 0 {
            return Err(Overdrawn);
        }
        self.posted -= 1;
        let due = if self.posted <= self.queue.low { self.queue.num - self.posted } else { 0 };
        self.posted += due;
        self.owed += due;
        Ok(due)
    }

    fn grant(&mut self) -> Grant {
        let reserved = self.reserved_owed.min(u8::MAX.into());
        self.reserved_owed -= reserved;
        Grant { credits: std::mem::take(&mut self.owed) as u16, reserved: reserved as u8 }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    struct End {
        credits: Credits,
        receives: u32,
        unsent: u32,
        inbound: VecDeque<(Grant, bool)>,
    }

    /// Runs two ends until nothing moves, and returns how many messages were never sent.
    fn run(queue: Queue, unsent: [u32; 2], schedule: &[bool]) -> u32 {
        let credits = Credits::new(queue);
        let mut ends = unsent.map(|unsent| End {
            credits,
            receives: credits.receives(),
            unsent,
            inbound: VecDeque::new(),
        });
        let mut schedule = schedule.iter().cycle();
        loop {
            for at in 0..2 {
                let mut sent = Vec::new();
                while ends[at].unsent > 0
                    && let Some(grant) = ends[at].credits.spend()
                {
                    ends[at].unsent -= 1;
                    sent.push((grant, false));
                }
                sent.extend(ends[at].credits.update().map(|grant| (grant, true)));
                let other = &mut ends[1 - at];
                other.receives = other
                    .receives
                    .checked_sub(sent.len() as u32)
                    .expect("a send without a posted receive");
                other.inbound.extend(sent);
            }
            let first = usize::from(*schedule.next().unwrap());
            let Some(at) = [first, 1 - first].into_iter().find(|&at| !ends[at].inbound.is_empty())
            else {
                break;
            };
            let (grant, is_update) = ends[at].inbound.pop_front().unwrap();
            ends[at].receives += ends[at].credits.received(grant, is_update).unwrap();
        }
        assert_eq!(
            [ends[0].credits.held(), ends[1].credits.held()],
            [ends[1].credits.granted(), ends[0].credits.granted()]
        );
        ends[0].unsent + ends[1].unsent
    }

    fn queues() -> impl Strategy<Value = Queue> {
        (1..12u32)
            .prop_flat_map(|num| (Just(num), 0..num, 1..14u32, 0..10u32))
            .prop_map(|(num, low, window, reserve)| Queue { size: 1, num, low, window, reserve })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn one_way_traffic_stalls_exactly_when_the_settings_say(queue in queues(), schedule in prop::collection::vec(any::<bool>(), 1..9)) {
            prop_assert_eq!(run(queue, [100, 0], &schedule) > 0, queue.why_it_stalls().is_some());
        }

        #[test]
        fn sound_settings_never_stall_or_overrun(queue in queues(), unsent in [0..80u32, 0..80u32], schedule in prop::collection::vec(any::<bool>(), 1..30)) {
            let left = run(queue, unsent, &schedule);
            prop_assert!(left == 0 || queue.why_it_stalls().is_some());
        }
    }

    #[test]
    fn a_peer_cannot_give_back_what_it_never_had() {
        let fresh = || Credits::new("P,128,8,6,4".parse().unwrap());
        assert_eq!(fresh().received(Grant { credits: 1, reserved: 0 }, false), Err(Overdrawn));
        assert_eq!(fresh().received(Grant { credits: 0, reserved: 1 }, true), Err(Overdrawn));
        let mut credits = fresh();
        assert_eq!(
            (0..20).position(|_| credits.received(Grant::default(), false).is_err()),
            Some(8)
        );
    }
}
