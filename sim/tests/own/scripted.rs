//! A node that a test writes as a closure, over a mesh of streams that is made for it.

use std::sync::Arc;

use wireup_protocol::{Boot, Input, Link, Node, Out, Port, Rank, Transport};
use wireup_sim::Scenario;

/// Its input is none at the start.
type Script = Arc<dyn Fn(&Boot, Option<Input<()>>, &mut Out<()>) + Send + Sync>;

struct Scripted(Boot, Script);

impl Node for Scripted {
    type Config = Script;
    type Timer = ();

    fn start(script: &Script, boot: &Boot, out: &mut Out<()>) -> Self {
        script(boot, None, out);
        Self(boot.clone(), script.clone())
    }

    fn handle(&mut self, input: Input<()>, out: &mut Out<()>) {
        self.1(&self.0, Some(input), out);
    }
}

/// `keys` are the file's, apart from its hosts.
pub(crate) fn job(ranks: u32, keys: &str) -> Scenario {
    let hosts = crate::TWO_HOSTS.replace("count = 2", &format!("count = {ranks}"));
    let protocol = if keys.contains("protocol") { "" } else { "protocol.name = \"tcp\"" };
    Scenario::parse(&format!("{protocol}\n{keys}\n{hosts}")).unwrap_or_else(|e| panic!("{e}"))
}

pub(crate) fn scripted(
    ranks: u32,
    keys: &str,
    script: impl Fn(&Boot, Option<Input<()>>, &mut Out<()>) + Send + Sync + 'static,
) -> Scenario {
    job(ranks, keys).with_node::<Scripted>(Arc::new(script))
}

/// Ranks 1 to `last` each dial the one before and send it 5 bytes, and both count that as a link.
pub(crate) fn chain(last: u32, boot: &Boot, input: Option<&Input<()>>, out: &mut Out<()>) {
    let me = boot.rank.0;
    match input {
        None => {
            out.listen(Port::Exactly(boot.fixed_addresses[me as usize].port()), 8);
            out.fence();
        }
        Some(Input::Fenced) => {
            if (1..=last).contains(&me) {
                out.dial(Rank(me - 1), boot.fixed_addresses[me as usize - 1], None);
            }
            out.ready();
        }
        Some(&Input::Connected { stream, .. }) => {
            out.label("hello").write(stream, &b"hello"[..]);
            out.link_up(Rank(me - 1), Link::Stream(stream), Transport::Tcp);
        }
        Some(&Input::Accepted { stream, .. }) => {
            out.link_up(Rank(me + 1), Link::Stream(stream), Transport::Tcp)
        }
        _ => {}
    }
}
