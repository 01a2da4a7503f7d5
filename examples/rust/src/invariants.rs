use std::collections::BTreeMap;

use wireup_protocol::Rank;

use crate::node::Mesh;

/// Each message that one rank has sent, the other has delivered.
pub fn all_delivered(nodes: &BTreeMap<Rank, &Mesh>) -> Result<(), (Rank, String)> {
    for (&rank, node) in nodes {
        for (peer, other) in nodes {
            let (sent, delivered) = (other.sent[rank.index()], node.delivered[peer.index()]);
            if delivered != sent {
                return Err((rank, format!("it delivered {delivered} of {sent} from rank {peer}")));
            }
        }
    }
    Ok(())
}
