use std::collections::BTreeMap;

use wireup_protocol::builtin::Builtin;
use wireup_protocol::{Boot, Input, Node, Out, Output, StreamId};
use wireup_sim::{Protocol, Protocols};

type Timer = <Builtin as Node>::Timer;

/// A built-in node whose dials are tried a second time before it hears that they failed.
#[derive(Clone, Hash)]
struct Redial {
    inner: Builtin,
    dials: BTreeMap<StreamId, Output<Timer>>,
}

impl Node for Redial {
    type Config = <Builtin as Node>::Config;
    type Timer = Timer;

    fn start(config: &Self::Config, boot: &Boot, out: &mut Out<Timer>) -> Self {
        Self { inner: Builtin::start(config, boot, out), dials: BTreeMap::new() }
    }

    fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        let first_dial = input.stream().and_then(|stream| self.dials.remove(&stream));
        if let (&Input::DialFailed { stream, .. }, Some(dial)) = (&input, first_dial) {
            out.mark("redial");
            return out.outputs().extend([Output::Close { stream }, dial]);
        }
        self.inner.handle(input, out);
        for output in out.outputs() {
            if let Output::Dial { stream, .. } = *output {
                self.dials.insert(stream, output.clone());
            }
        }
    }

    fn links_per_rail(config: &Self::Config) -> Option<u32> {
        Builtin::links_per_rail(config)
    }
}

pub(crate) fn protocols() -> Protocols {
    let redial = Protocol::checkable::<Redial>("redial", |setup| setup.builtin("tcp", "ompi-5"));
    Protocols::new().with(redial)
}
