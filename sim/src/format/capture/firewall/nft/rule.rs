//! An nftables rule: its statements from left to right, up to the first that decides.

use super::Scope;
use super::matches::{Cursor, Key, Member};
use super::tokens::{Token, text_of};
use crate::format::capture::firewall::field::{family, not, rejection, translated_source};
use crate::format::capture::firewall::table::{self, Budget};
use crate::format::capture::firewall::untracked::NOTRACK;
use crate::format::error::Result;
use crate::model::fabric::Protocol;
use crate::model::fabric::firewall::{Action, Rejection, Rule, Test};

/// What one statement adds to its rule, besides tests.
enum Step {
    /// Only tests.
    Match,
    /// Something that leaves the packet alone, such as counting it.
    Note,
    Decide(Action),
    /// A verdict map: an action for each test. No packet fits two.
    Choose(Vec<(Test, Action)>),
}

/// None for a rule that does nothing to a packet, and several for one with a verdict map.
pub(super) fn read<'a>(
    tokens: &[Token<'a>],
    scope: &Scope<'a>,
    budget: &mut Budget,
) -> Result<Vec<Rule>> {
    budget.spend_rules(1)?;
    let text = text_of(tokens);
    let mut at = Cursor(tokens);
    let mut tests = Vec::new();
    let mut has_note = false;
    let members_before = budget.members();
    while !at.0.is_empty() {
        let weight = budget.members() - members_before + tests.len();
        let step = statement(&mut at, &mut tests, scope, budget);
        match step.unwrap_or(Ok(Step::Decide(Action::NotUnderstood)))? {
            Step::Match => {}
            Step::Note => has_note = true,
            Step::Decide(action) => return Ok(vec![table::rule(tests, action, &text)]),
            Step::Choose(choices) => {
                budget.spend_rules(choices.len())?;
                // Each choice repeats the tests before it.
                budget.spend_members(weight * choices.len())?;
                let before = Test::All(tests.into());
                let rule = |(test, action)| table::rule(vec![before.clone(), test], action, &text);
                return Ok(choices.into_iter().map(rule).collect());
            }
        }
    }
    if !has_note {
        let help = "if a mail or a terminal broke the line, join it again";
        return Err(tokens[0].line.error("this rule has tests, but does nothing", help));
    }
    Ok(Vec::new())
}

/// None if it is not understood.
fn statement<'a>(
    at: &mut Cursor<'_, 'a>,
    tests: &mut Vec<Test>,
    scope: &Scope<'a>,
    budget: &mut Budget,
) -> Option<Result<Step>> {
    let step = match at.peek() {
        "accept" | "drop" | "return" | "jump" | "goto" | "continue" => {
            let words: Vec<&str> = at.0.iter().take(2).filter_map(Token::value).collect();
            at.0 = &[];
            verdict(&words, scope).map_or(Step::Note, Step::Decide)
        }
        "reject" => Step::Decide(Action::Reject(reject(at, tests)?)),
        // What follows it in the rule would be lost.
        "notrack" if at.0.get(1).is_none_or(|next| next.word() == "comment") => {
            Step::Decide(NOTRACK)
        }
        "masquerade" => Step::Decide(Action::SourceNat(None)),
        "snat" => Step::Decide(snat(at, tests)?),
        "counter" | "log" | "comment" | "flow" | "add" | "update" | "delete" => note(at, tests)?,
        "limit" | "quota" | "meter" => {
            skip_allowance(at)?;
            tests.push(Test::NotUnderstood);
            Step::Note
        }
        "xt" => extension(at, tests)?,
        _ => return keyed(at, tests, scope, budget),
    };
    Some(Ok(step))
}

/// None for `continue`.
fn verdict(words: &[&str], scope: &Scope) -> Option<Action> {
    let chain = |name| scope.chains.get(name).copied();
    Some(match words {
        ["continue", ..] => return None,
        ["accept", ..] => Action::Accept,
        ["drop", ..] => Action::Drop,
        ["return", ..] => Action::Return,
        ["jump", name, ..] => chain(name).map_or(Action::NotUnderstood, Action::Jump),
        ["goto", name, ..] => chain(name).map_or(Action::NotUnderstood, Action::Goto),
        _ => Action::NotUnderstood,
    })
}

/// `nft` does not show the test that an answer of one protocol implies.
fn reject(at: &mut Cursor, tests: &mut Vec<Test>) -> Option<Rejection> {
    at.token();
    if at.take(&["with"]).is_none() {
        return Some(Rejection::PortUnreachable);
    }
    match at.value()? {
        "tcp" => {
            tests.push(Test::Protocol(Protocol::Tcp));
            return Some(Rejection::TcpReset);
        }
        "icmpx" => {}
        protocol => tests.push(family(protocol == "icmpv6")),
    }
    at.take(&["type"]);
    rejection(at.value()?)
}

fn snat(at: &mut Cursor, tests: &mut Vec<Test>) -> Option<Action> {
    at.token();
    tests.extend(at.take(&["ip", "ip6"]).map(|name| family(name == "ip6")));
    at.take(&["to"])?;
    Some(Action::SourceNat(Some(translated_source(at.value()?)?)))
}

fn note(at: &mut Cursor, tests: &mut Vec<Test>) -> Option<Step> {
    let options: &[&str] = match at.value()? {
        "counter" => &["packets", "bytes", "name"],
        "log" => &["prefix", "level", "group", "snaplen", "queue-threshold", "flags"],
        "comment" => return at.value().map(|_| Step::Note),
        "flow" => &["add", "offload"],
        _ => {
            at.value()?;
            // An element may carry a limit, which the rest of the rule is then under.
            let element = at.token()?.block()?;
            let is_limited = |token: &Token| ["limit", "quota", "count"].contains(&token.word());
            tests.extend(element.iter().any(is_limited).then_some(Test::NotUnderstood));
            &[]
        }
    };
    while let Some(option) = at.take(options) {
        if option == "flags" {
            at.take(&["tcp", "ip"]);
        }
        at.list()?;
    }
    Some(Step::Note)
}

/// Passes over a `limit`, a `quota` or a `meter`.
fn skip_allowance(at: &mut Cursor) -> Option<()> {
    if at.value()? == "meter" {
        while at.token()?.block().is_none() {}
        return Some(());
    }
    if at.take(&["name"]).is_some() {
        return at.value().map(drop);
    }
    let words = ["rate", "over", "until", "burst", "used", "packets"];
    let is_part = |word: &str| {
        let is_amount = word.starts_with(|c: char| c.is_ascii_digit()) || word.contains("bytes");
        is_amount || words.contains(&word)
    };
    while is_part(at.peek()) {
        at.token();
    }
    Some(())
}

/// An extension of iptables, of which `nft` shows only the name.
fn extension(at: &mut Cursor, tests: &mut Vec<Test>) -> Option<Step> {
    at.token();
    Some(match (at.value()?, at.value()?) {
        ("match", "comment") => Step::Note,
        ("match", _) => {
            tests.push(Test::NotUnderstood);
            Step::Note
        }
        (_, "MASQUERADE") => Step::Decide(Action::SourceNat(None)),
        (_, "REJECT") => Step::Decide(Action::Reject(Rejection::PortUnreachable)),
        (_, name) if super::super::iptables::HARMLESS.contains(&name) => Step::Note,
        _ => return None,
    })
}

/// A statement that begins with a key: a match, a verdict map, or one that sets the key.
fn keyed<'a>(
    at: &mut Cursor<'_, 'a>,
    tests: &mut Vec<Test>,
    scope: &Scope<'a>,
    budget: &mut Budget,
) -> Option<Result<Step>> {
    let key = Key::read(at, scope)?;
    tests.extend(key.needs.iter().cloned());
    match at.take(&["set", "vmap", "map"]) {
        None => {
            let test = key.compare(at, scope, budget)?;
            Some(test.map(|test| tests.push(test)).map(|()| Step::Match))
        }
        Some("set") if key.is_harmless_to_set => {
            at.take(&["rt"]);
            at.value().map(|_| Ok(Step::Note))
        }
        Some("vmap") => {
            let (members, _) = scope.members_at(at).filter(|(_, is_unknown)| !is_unknown)?;
            let spent = budget.spend_members(members.len());
            Some(spent.map(|()| Step::Choose(choices(&key, members, scope))))
        }
        Some(_) => None,
    }
}

fn choices(key: &Key, members: Vec<Member>, scope: &Scope) -> Vec<(Test, Action)> {
    let (catch_all, listed): (Vec<_>, Vec<_>) = members.into_iter().partition(Member::is_catch_all);
    let of_listed = listed.iter().map(|it| (key.is_in(std::slice::from_ref(it)), it));
    let of_rest = catch_all.first().map(|member| (not(key.is_in(&listed)), member));
    let choice = |(test, member): (Test, &Member)| Some((test, verdict(&member.result, scope)?));
    of_listed.chain(of_rest).filter_map(choice).collect()
}
