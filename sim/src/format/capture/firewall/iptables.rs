//! The output of `iptables-save` and `iptables -S`, with the sets of `ipset save`.

use std::collections::BTreeMap;

use super::SAVE;
use super::field::{Bits, Field, always, any, never, not, rejection, translated_source};
use super::table::{self, Budget, Table};
use super::untracked::NOTRACK;
use crate::format::capture::paste::{Line, Words};
use crate::format::error::Result;
use crate::model::fabric::firewall::{Action, Base, Chain, ChainId, Hook, Rejection, Test};

pub(super) const TABLES: [&str; 5] = ["*filter", "*nat", "*mangle", "*raw", "*security"];
/// Targets after which a packet goes on as it would have.
pub(super) const HARMLESS: [&str; 11] = [
    "LOG",
    "NFLOG",
    "TRACE",
    "AUDIT",
    "TCPMSS",
    "CHECKSUM",
    "DSCP",
    "TOS",
    "CLASSIFY",
    "SECMARK",
    "CONNSECMARK",
];
/// Modules that test nothing but what their options say. The others may have tests of their own.
const MODULES: [&str; 15] = [
    "tcp",
    "udp",
    "icmp",
    "icmp6",
    "multiport",
    "iprange",
    "state",
    "conntrack",
    "addrtype",
    "pkttype",
    "mark",
    "connmark",
    "comment",
    "set",
    "recent",
];
/// Modules for headers that no packet of the model has.
const ABSENT: [&str; 9] = ["rt", "frag", "hbh", "dst", "mh", "ah", "esp", "sctp", "dccp"];

/// A table whose rules are still text, since their sets may be in another file.
#[derive(Debug)]
pub(super) struct Saved {
    name: String,
    pub(super) ipv6: bool,
    /// Whether it is of the kernel's older tables, which `nft` does not see.
    pub(super) is_legacy: bool,
    /// Each with its policy, if it is built in.
    chains: Vec<(String, Option<bool>)>,
    ids: BTreeMap<String, ChainId>,
    rules: Vec<(ChainId, String)>,
}

/// The sets of addresses and subnets. None stands for a set of another kind.
#[derive(Debug, Default)]
pub(super) struct Sets(pub(super) BTreeMap<String, Option<Vec<String>>>);

impl Sets {
    /// Takes a line if it is of `ipset save`.
    pub(super) fn take(&mut self, words: &Words) -> bool {
        match *words.0 {
            ["create", name, kind, ..] if opens_set(words) => {
                let is_plain =
                    ["hash:ip", "hash:net", "bitmap:ip"].contains(&kind) && !words.has("netmask");
                self.0.insert(name.to_owned(), is_plain.then(Vec::new));
            }
            ["add", name, member, ..] => match self.0.get_mut(name) {
                Some(Some(members)) if !words.has("nomatch") => members.push(member.to_owned()),
                Some(set) => *set = None,
                None => return false,
            },
            _ => return false,
        }
        true
    }
}

pub(super) fn opens_set(words: &Words) -> bool {
    let is_kind = |word: &&str| ["hash:", "bitmap:", "list:"].iter().any(|it| word.starts_with(it));
    words.is(0, &["create"]) && words.0.get(2).is_some_and(is_kind)
}

/// `iptables -S` has no heading, and begins with the policies.
pub(super) fn opens(words: &Words) -> bool {
    match *words.0 {
        [_] => words.is(0, &TABLES),
        ["-P", chain, _] => table::hook(chain).is_some(),
        _ => false,
    }
}

impl Saved {
    /// The table that begins in the first line, and the number of its lines.
    pub(super) fn read(lines: &[Line], ipv6: bool, budget: &mut Budget) -> Result<(Self, usize)> {
        let heading = lines[0].text.strip_prefix('*');
        let (body, count) = if heading.is_some() {
            let Some(end) = lines.iter().position(|it| it.text.eq_ignore_ascii_case("commit"))
            else {
                return Err(
                    lines[0].error("this table is cut short", "save the whole of the output")
                );
            };
            (&lines[1..end], end + 1)
        } else {
            let policies = lines.iter().take_while(|line| line.text.starts_with("-P ")).count();
            let is_rule =
                |line: &&Line| line.text.starts_with("-N ") || line.text.starts_with("-A ");
            let count = policies + lines[policies..].iter().take_while(is_rule).count();
            (&lines[..count], count)
        };
        budget.spend_rules(body.len())?;
        let mut saved = Self {
            name: heading.unwrap_or_default().to_ascii_lowercase(),
            ipv6,
            is_legacy: false,
            chains: Vec::new(),
            ids: BTreeMap::new(),
            rules: Vec::new(),
        };
        for line in body.iter().filter(|line| !line.text.starts_with('#')) {
            saved.add(line).ok_or_else(|| {
                let help = format!(
                    "if a mail or a terminal broke the line above, join it again, or else {SAVE}"
                );
                line.error("this is no line of `iptables-save`", &help)
            })?;
        }
        if heading.is_none() {
            saved.name = saved.name_by_chains().to_owned();
        }
        Ok((saved, count))
    }

    fn add(&mut self, line: &Line) -> Option<()> {
        // `iptables-save -c` begins a rule with its counts.
        let counted = line.text.strip_prefix('[').and_then(|rest| rest.split_once("] "));
        let text = counted.map_or(line.text, |(_, rule)| rule);
        let words: Vec<&str> = text.split_whitespace().collect();
        let (name, policy) = match *words {
            ["-A", chain, ..] => {
                self.ipv6 |= words.windows(2).any(is_of_ipv6);
                self.rules.push((*self.ids.get(chain)?, words.join(" ")));
                return Some(());
            }
            ["-P", name, policy] => (name, policy),
            ["-N", name] => (name, "-"),
            [name, policy, ..] => (name.strip_prefix(':')?, policy),
            _ => return None,
        };
        let drops = match policy {
            "-" => None,
            "ACCEPT" | "DROP" => table::hook(name).map(|_| Some(policy == "DROP"))?,
            _ => return None,
        };
        let id = ChainId(self.chains.len() as u32);
        self.chains.push((name.to_owned(), drops));
        self.ids.insert(name.to_owned(), id).is_none().then_some(())
    }

    fn name_by_chains(&self) -> &'static str {
        match ["PREROUTING", "FORWARD", "POSTROUTING"].map(|name| self.ids.contains_key(name)) {
            [true, true, _] => "mangle",
            [true, false, true] => "nat",
            [true, false, false] => "raw",
            [false, ..] => "filter",
        }
    }

    pub(super) fn compile(&self, sets: &Sets, budget: &mut Budget) -> Result<Table> {
        let name = format!("{} {}", if self.ipv6 { "ip6" } else { "ip" }, self.name);
        let chain = |(own, policy): &(String, Option<bool>)| Chain {
            name: format!("{name} {own}"),
            base: policy.and_then(|drops| Some(self.base(table::hook(own)?, drops))),
            rules: Vec::new(),
        };
        let mut chains: Vec<Chain> = self.chains.iter().map(chain).collect();
        let mut listed = vec![0; chains.len()];
        for (ChainId(chain), text) in &self.rules {
            listed[*chain as usize] += 1;
            let mut tests = Vec::new();
            let action = match shlex::split(text) {
                Some(words) => self.rule(&words[2.min(words.len())..], &mut tests, sets, budget)?,
                None => Some(Action::NotUnderstood),
            };
            chains[*chain as usize].rules.extend(action.map(|it| table::rule(tests, it, text)));
        }
        Ok(Table { name, chains, listed })
    }

    fn base(&self, hook: Hook, drops: bool) -> Base {
        let priority = match (&*self.name, hook) {
            ("raw", _) => -300,
            ("mangle", _) => -150,
            ("nat", Hook::Prerouting | Hook::Output) => -100,
            ("nat", _) => 100,
            ("security", _) => 50,
            _ => 0,
        };
        Base { hook, priority, ipv6: Some(self.ipv6), nat: self.name == "nat", drops }
    }

    /// Adds a rule's tests, and gives its action if it has one.
    fn rule(
        &self,
        words: &[String],
        tests: &mut Vec<Test>,
        sets: &Sets,
        budget: &mut Budget,
    ) -> Result<Option<Action>> {
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let mut rest = &words[..];
        let mut module = "";
        let mut target = None;
        let mut target_options = BTreeMap::new();
        while let [first, after @ ..] = rest {
            let (is_negated, option, after) = match after {
                [option, after @ ..] if *first == "!" => (true, *option, after),
                _ => (false, *first, after),
            };
            let count = match option {
                // Their text may look like an option.
                "--comment" | "--log-prefix" | "--nflog-prefix" | "--string" => after.len().min(1),
                _ => after.iter().take_while(|it| !it.starts_with('-') && **it != "!").count(),
            };
            let values = &after[..count];
            rest = &after[count..];
            let test = match (option, values) {
                ("-j" | "--jump" | "-g" | "--goto", [name]) => {
                    target = Some((*name, option.contains("-g")));
                    module = "target";
                    continue;
                }
                ("-m" | "--match", [name]) => {
                    module = name;
                    loaded(name, rest)
                }
                (_, _) if module == "target" && option.starts_with("--") => {
                    target_options.insert(option, values.first().copied().unwrap_or(""));
                    continue;
                }
                ("--match-set", [name, direction]) => {
                    let members = sets.0.get(*name).and_then(Option::as_deref);
                    budget.spend_members(members.map_or(0, <[_]>::len))?;
                    members.and_then(|it| in_set(it, direction)).unwrap_or(Test::NotUnderstood)
                }
                _ => self.test(module, option, values).unwrap_or(Test::NotUnderstood),
            };
            tests.push(if is_negated { not(test) } else { test });
        }
        tests.retain(|test| *test != always());
        Ok(target.and_then(|(name, is_goto)| self.action(name, is_goto, &target_options)))
    }

    fn test(&self, module: &str, option: &str, values: &[&str]) -> Option<Test> {
        let list: Vec<&str> = values.first().map_or(Vec::new(), |it| it.split(',').collect());
        let interface = || {
            Some(
                values
                    .first()?
                    .strip_suffix('+')
                    .map_or(values[0].to_owned(), |it| format!("{it}*")),
            )
        };
        let field = match (option, values) {
            ("-s" | "--source" | "--src-range", [_]) => Field::Source,
            ("-d" | "--destination" | "--dst-range", [_]) => Field::Destination,
            ("-p" | "--protocol", ["all" | "0"]) | ("--comment", _) | ("-c", _) => {
                return Some(always());
            }
            ("-p" | "--protocol", [_]) => Field::Protocol,
            ("-i" | "--in-interface", [_]) => {
                return Some(Test::InInterface([interface()?].into()));
            }
            ("-o" | "--out-interface", [_]) => {
                return Some(Test::OutInterface([interface()?].into()));
            }
            ("-f" | "--fragment", []) => return Some(never()),
            ("--sport" | "--sports" | "--source-port", [_]) => Field::SourcePort,
            ("--dport" | "--dports" | "--destination-port", [_]) => Field::DestinationPort,
            ("--ports", [_]) => {
                let either = [Field::SourcePort, Field::DestinationPort];
                return Some(any(either.map(|field| field.is_one_of(&list)).into()));
            }
            ("--syn", []) => return Some(Test::New),
            ("--tcp-flags", [_, set]) => {
                let (mask, set) =
                    (Bits::TcpFlags.value(list)?, Bits::TcpFlags.value(set.split(','))?);
                return Some(Bits::TcpFlags.test(|own| own & mask == set));
            }
            ("--state" | "--ctstate", [_]) => {
                // A rule that translates a destination is not understood, so none is translated.
                let states: Vec<&str> = list.into_iter().filter(|&state| state != "DNAT").collect();
                return Some(Field::Bits(Bits::State).is_one_of(&states));
            }
            ("--mark", [mark]) => {
                let value = Bits::Mark.value(mark.split('/').next())?;
                return Some(Bits::Mark.test(|own| own == value));
            }
            ("--icmp-type" | "--icmpv6-type", [_]) => Field::IcmpType { ipv6: self.ipv6 },
            ("--dst-type", [_]) => Field::DestinationType,
            ("--pkt-type", [_]) => Field::PacketType,
            // `loaded` has looked at these.
            _ if module == "rpfilter" => return Some(always()),
            ("--set" | "--name" | "--mask" | "--rsource" | "--rdest", _) if module == "recent" => {
                return Some(always());
            }
            _ => return None,
        };
        Some(field.is_one_of(&list))
    }

    fn action(&self, name: &str, is_goto: bool, options: &BTreeMap<&str, &str>) -> Option<Action> {
        let action = match (name, self.ids.get(name)) {
            (_, Some(&chain)) if is_goto => Some(Action::Goto(chain)),
            (_, Some(&chain)) => Some(Action::Jump(chain)),
            ("ACCEPT", _) => Some(Action::Accept),
            ("DROP", _) => Some(Action::Drop),
            ("RETURN", _) => Some(Action::Return),
            ("MASQUERADE", _) => Some(Action::SourceNat(None)),
            ("SNAT", _) => {
                let source = options.get("--to-source").and_then(|to| translated_source(to));
                source.map(|source| Action::SourceNat(Some(source)))
            }
            ("REJECT", _) => {
                let code = |with: &&str| {
                    rejection(with.trim_start_matches("icmp-").trim_start_matches("icmp6-"))
                };
                options
                    .get("--reject-with")
                    .map_or(Some(Rejection::PortUnreachable), code)
                    .map(Action::Reject)
            }
            ("NOTRACK", _) => Some(NOTRACK),
            ("CT", _) if options.keys().eq(&["--notrack"]) => Some(NOTRACK),
            ("CT", _) if options.keys().eq(&["--helper"]) => return None,
            _ if HARMLESS.contains(&name) => return None,
            _ => None,
        };
        Some(action.unwrap_or(Action::NotUnderstood))
    }
}

/// What a module tests by being named. `rest` begins with its options.
fn loaded(module: &str, rest: &[&str]) -> Test {
    if module == "rpfilter" {
        let options: Vec<&str> =
            rest.iter().copied().take(4).take_while(|it| it.starts_with("--")).collect();
        return match (options.contains(&"--loose"), options.contains(&"--invert")) {
            (true, _) => Test::NotUnderstood,
            (false, true) => not(Test::ReversePath),
            (false, false) => Test::ReversePath,
        };
    }
    match (MODULES.contains(&module), ABSENT.contains(&module)) {
        (true, _) => always(),
        (_, true) => never(),
        _ => Test::NotUnderstood,
    }
}

fn in_set(members: &[String], direction: &str) -> Option<Test> {
    let field = match direction {
        "src" => Field::Source,
        "dst" => Field::Destination,
        _ => return None,
    };
    Some(field.is_one_of(&members.iter().map(String::as_str).collect::<Vec<_>>()))
}

/// Whether an option and its value are found only in the rules of `ip6tables`.
fn is_of_ipv6(pair: &[&str]) -> bool {
    match *pair {
        ["-s" | "-d", address] => address.contains(':'),
        ["-p", protocol] => protocol == "ipv6-icmp",
        ["--reject-with", code] => code.starts_with("icmp6-"),
        _ => false,
    }
}
