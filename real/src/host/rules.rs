//! The kernel's routing rules. The constants are those of `linux/fib_rules.h`.

use std::io;

use wireup_protocol::host::{IpNet, Rule, RuleAction, Table};

use super::dump::{Attributes, dump, number};

const RTM_GETRULE: u16 = 34;
const RULE_HEADER: usize = 12;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const FIB_RULE_INVERT: u32 = 2;

const FRA_DST: u16 = 1;
const FRA_SRC: u16 = 2;
const FRA_IIFNAME: u16 = 3;
const FRA_GOTO: u16 = 4;
const FRA_PRIORITY: u16 = 6;
const FRA_FWMARK: u16 = 10;
const FRA_TUN_ID: u16 = 12;
const FRA_SUPPRESS_IFGROUP: u16 = 13;
const FRA_SUPPRESS_PREFIXLEN: u16 = 14;
const FRA_TABLE: u16 = 15;
const FRA_FWMASK: u16 = 16;
const FRA_OIFNAME: u16 = 17;
const FRA_L3MDEV: u16 = 19;
const FRA_UID_RANGE: u16 = 20;
const FRA_IP_PROTO: u16 = 22;
const FRA_SPORT_RANGE: u16 = 23;
const FRA_DPORT_RANGE: u16 = 24;
const FRA_DSCP: u16 = 25;
const FRA_FLOWLABEL: u16 = 26;
const FRA_SPORT_MASK: u16 = 28;
const FRA_DPORT_MASK: u16 = 29;

/// The rules of both families, and the priorities of those that the model cannot express.
pub(super) fn read() -> io::Result<(Vec<Rule>, Vec<u32>)> {
    let bodies = match dump(RTM_GETRULE, &[0; RULE_HEADER]) {
        // A kernel that was built without policy routing.
        Err(error) if error.kind() == io::ErrorKind::Unsupported => Vec::new(),
        bodies => bodies?,
    };
    let mut rules = Vec::new();
    let mut odd = Vec::new();
    for body in &bodies {
        let Some(header @ [AF_INET | AF_INET6, ..]) = body.first_chunk::<RULE_HEADER>() else {
            continue;
        };
        let attributes = Attributes::after(RULE_HEADER, body);
        let priority = attributes.number(FRA_PRIORITY).unwrap_or(0);
        match rule(priority, header, attributes) {
            Some(rule) => rules.push(rule),
            None => odd.push(priority),
        }
    }
    Ok((rules, odd))
}

fn rule(priority: u32, header: &[u8; RULE_HEADER], attributes: Attributes) -> Option<Rule> {
    let [family, to_length, from_length, tos, table, _, _, action, flags @ ..] = *header;
    let has = |kind| attributes.bytes(kind).is_some();
    let has_mask = |kind| attributes.bytes(kind).is_some_and(|mask| mask != [0xff; 2]);
    if has(FRA_UID_RANGE)
        || has(FRA_SUPPRESS_IFGROUP)
        || has_mask(FRA_SPORT_MASK)
        || has_mask(FRA_DPORT_MASK)
    {
        return None;
    }
    let action = match action {
        1 => RuleAction::Lookup {
            table: Table(attributes.number(FRA_TABLE).unwrap_or(table.into())),
            // The kernel says -1 for none.
            suppress_prefix_length: attributes
                .number(FRA_SUPPRESS_PREFIXLEN)
                .and_then(|it| it.try_into().ok()),
        },
        2 => RuleAction::Goto(attributes.number(FRA_GOTO)?),
        3 => RuleAction::Nop,
        6 => RuleAction::Blackhole,
        7 => RuleAction::Unreachable,
        8 => RuleAction::Prohibit,
        _ => return None,
    };
    let net = |kind, length| IpNet::new(attributes.ip(kind)?, length).ok();
    let ports = |kind| {
        let &[a, b, c, d] = attributes.bytes(kind)? else { return None };
        Some(u16::from_ne_bytes([a, b])..=u16::from_ne_bytes([c, d]))
    };
    let is_set =
        |kind| attributes.bytes(kind).is_some_and(|bytes| bytes.iter().any(|&byte| byte != 0));
    let mark = attributes.number(FRA_FWMARK).unwrap_or(0)
        & attributes.number(FRA_FWMASK).unwrap_or(u32::MAX);
    let tags = [FRA_TUN_ID, FRA_OIFNAME, FRA_L3MDEV, FRA_DSCP, FRA_FLOWLABEL];

    let mut rule = Rule::new(priority, family == AF_INET6, action);
    rule.not = number(&flags)? & FIB_RULE_INVERT != 0;
    rule.from = net(FRA_SRC, from_length);
    rule.to = net(FRA_DST, to_length);
    rule.iif = attributes.name(FRA_IIFNAME);
    rule.protocol = attributes.bytes(FRA_IP_PROTO).and_then(|bytes| bytes.first().copied());
    rule.source_ports = ports(FRA_SPORT_RANGE);
    rule.destination_ports = ports(FRA_DPORT_RANGE);
    rule.tagged_only = tos != 0 || mark != 0 || tags.into_iter().any(is_set);
    Some(rule)
}
