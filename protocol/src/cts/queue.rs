//! The settings of a per-peer receive queue, as `btl_openib_receive_queues` gives them.

use std::str::FromStr;

/// `P,size,num,low,window,reserve`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Queue {
    /// The payload that one buffer holds, in bytes.
    pub size: u32,
    /// The number of receives for data, and so of credits.
    pub num: u32,
    /// Receives are posted again when no more than this many are left.
    pub low: u32,
    /// Owing this many credits is worth a message of its own.
    pub window: u32,
    /// Further receives, for those messages.
    pub reserve: u32,
}

/// A queue specification cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadQueue(String);

/// A header has 15 bits for credits.
const MOST_BUFFERS: u32 = (1 << 15) - 1;
const LARGEST_BUFFER: u32 = 1 << 24;

impl Queue {
    /// The first queue of a list with colons between its queues, or none if that one is shared.
    /// Only a per-peer queue can carry the clear-to-send.
    pub fn first_of(list: &str) -> Result<Option<Self>, BadQueue> {
        let queue = |text: &str| match text.trim().split_once(',') {
            Some(("S" | "s" | "X" | "x", rest)) => numbers(rest).map(|_| None),
            _ => text.parse().map(Some),
        };
        Ok(list.split(':').map(queue).collect::<Result<Vec<_>, _>>()?[0])
    }

    /// How many receives are posted at most, with the one for the clear-to-send.
    pub fn most_receives(&self) -> u32 {
        self.num + self.reserve + 1
    }

    /// Why traffic in one direction would stop for good, if it would.
    pub fn why_it_stalls(&self) -> Option<String> {
        // Credits become owed in whole refills.
        let refill = self.num.saturating_sub(self.low).max(1);
        let most_owed = self.num / refill * refill;
        if self.reserve < 2 {
            Some(format!(
                "a reserve of {} allows no credit message; it must be 2 or more",
                self.reserve
            ))
        } else if most_owed < self.window {
            Some(format!(
                "no more than {most_owed} credits are ever owed, so the window of {} is never reached",
                self.window
            ))
        } else {
            None
        }
    }
}

fn numbers(text: &str) -> Result<Vec<u32>, BadQueue> {
    let number = |word: &str| {
        word.trim()
            .parse()
            .map_err(|_| BadQueue(format!("`{}` is not a whole number", word.trim())))
    };
    text.split(',').map(number).collect()
}

impl FromStr for Queue {
    type Err = BadQueue;

    fn from_str(text: &str) -> Result<Self, BadQueue> {
        let bad = |problem: &str| Err(BadQueue(problem.to_owned()));
        let Some(("P" | "p", rest)) = text.trim().split_once(',') else {
            return bad("a queue starts with P, S or X and a comma");
        };
        let [size, num, ref optional @ ..] = *numbers(rest)? else {
            return bad("a queue needs a size and a number of buffers");
        };
        if optional.len() > 3
            || !(1..=LARGEST_BUFFER).contains(&size)
            || optional.iter().chain([&num]).any(|&n| n > MOST_BUFFERS)
        {
            return bad(
                "a queue has at most five numbers: a size from 1 to 16777216, and counts up to 32767",
            );
        }
        let low = optional.first().copied().unwrap_or(num - num / 4);
        if num <= low {
            return bad("the number of buffers must be above the low watermark");
        }
        let window = optional.get(1).copied().unwrap_or(2 * (num - low));
        if window == 0 {
            return bad("the window must be above 0");
        }
        Ok(Self {
            size,
            num,
            low,
            window,
            reserve: optional.get(2).copied().unwrap_or(2 * num / window),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_follow_from_the_number_of_buffers() {
        let first = |list| Queue::first_of(list).unwrap();
        assert_eq!(
            first("P,65536,64"),
            Some(Queue { size: 65536, num: 64, low: 48, window: 32, reserve: 4 })
        );
        assert_eq!(
            first("P,128,256,192,128:S,2048,1024,1008,64").map(|queue| queue.reserve),
            Some(4)
        );
        assert_eq!(first("S,128,256,192,128:P,65536,64"), None);
    }

    #[test]
    fn nonsense_is_refused() {
        for list in [
            "",
            "P,128",
            "Q,1,8",
            "P,128,8,8",
            "P,128,8,6,0",
            "P,0,8",
            "P,128,x",
            "P,128,8:S,y",
            "P,1,99999",
            "P,1,8,6,4,4,4",
        ] {
            assert!(Queue::first_of(list).is_err(), "{list}");
        }
    }
}
