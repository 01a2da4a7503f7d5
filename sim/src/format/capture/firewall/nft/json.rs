//! The output of `nft -j list ruleset`, spelled as its text. A message has to quote a rule that
//! way in any case, and so one reader serves both.

use std::collections::BTreeMap;

use serde_json::Value;

/// Stands for what has no spelling here. The reader of the text does not understand it.
const UNKNOWN: &str = "?";

#[derive(Default)]
struct Table {
    /// Its flags, sets and maps.
    lines: Vec<String>,
    /// Each with its place in the listing.
    chains: BTreeMap<String, (usize, Vec<String>)>,
}

/// The lines of each table. None if it is not a listing, such as commands for `nft -j -f`.
pub(in crate::format::capture::firewall) fn tables(listing: &Value) -> Option<Vec<Vec<String>>> {
    let mut tables: BTreeMap<String, Table> = BTreeMap::new();
    for (place, item) in listing["nftables"].as_array()?.iter().enumerate() {
        let (kind, object) = only_entry(item)?;
        if kind == "metainfo" {
            continue;
        }
        let name = object.get(if kind == "table" { "name" } else { "table" })?;
        let table = tables.entry(format!("{} {}", text(object.get("family")?), text(name)));
        let table = table.or_default();
        let (chain, line) = match kind {
            "chain" => (object.get("name")?, hook(object)),
            "rule" => (object.get("chain")?, Some(rule(object)?)),
            "set" | "map" => {
                let elements = object["elem"].as_array().map_or(String::new(), |all| members(all));
                table
                    .lines
                    .push(format!("set {} {{ elements = {elements} }}", text(&object["name"])));
                continue;
            }
            _ => {
                let flags = object.get("flags").filter(|_| kind == "table");
                table.lines.extend(flags.map(|flags| format!("flags {}", text(flags))));
                continue;
            }
        };
        table.chains.entry(text(chain)).or_insert((place, Vec::new())).1.extend(line);
    }
    Some(tables.into_iter().map(|(name, table)| table.into_lines(&name)).collect())
}

impl Table {
    fn into_lines(mut self, name: &str) -> Vec<String> {
        let mut chains: Vec<_> = self.chains.into_iter().collect();
        chains.sort_by_key(|(_, (place, _))| *place);
        self.lines.insert(0, format!("table {name} {{"));
        for (name, (_, mut rules)) in chains {
            self.lines.push(format!("chain {name} {{"));
            self.lines.append(&mut rules);
            self.lines.push("}".to_owned());
        }
        self.lines.push("}".to_owned());
        self.lines
    }
}

fn only_entry(value: &Value) -> Option<(&str, &Value)> {
    let fields = value.as_object().filter(|fields| fields.len() == 1)?;
    fields.iter().next().map(|(key, value)| (&**key, value))
}

fn hook(chain: &Value) -> Option<String> {
    chain.get("hook")?;
    let [kind, hook, priority] = ["type", "hook", "prio"].map(|key| text(&chain[key]));
    let policy = chain.get("policy").map_or("accept".to_owned(), text);
    // Release 1.0.6 leaves the devices out.
    let devices = match (chain.get("dev"), &*hook) {
        (Some(names), _) => format!("devices = {{ {} }} ", text(names)),
        (None, "ingress" | "egress") => format!("device {UNKNOWN} "),
        (None, _) => String::new(),
    };
    Some(format!("type {kind} hook {hook} {devices}priority {priority}; policy {policy};"))
}

fn rule(rule: &Value) -> Option<String> {
    let statements = rule["expr"].as_array()?;
    let has_only_tests = statements.iter().all(|it| it.get("match").is_some());
    let mut words: Vec<String> = statements.iter().map(statement).collect();
    words.extend(has_only_tests.then(|| "continue".to_owned()));
    Some(words.join(" "))
}

fn statement(statement: &Value) -> String {
    let Some((kind, body)) = only_entry(statement) else { return UNKNOWN.to_owned() };
    let part = |key: &str| text(&body[key]);
    match kind {
        "match" => {
            // The text leaves `==` out, except before flags, where that would mean `in`.
            let left = part("left");
            let has_flags = ["flags", "state", "status"].iter().any(|it| left.ends_with(it));
            match body["op"].as_str().unwrap_or(UNKNOWN) {
                "in" => format!("{left} {}", part("right")),
                "==" if !has_flags && !left.contains('&') => format!("{left} {}", part("right")),
                operator => format!("{left} {} {}", word(operator), part("right")),
            }
        }
        "accept" | "drop" | "return" | "continue" | "masquerade" | "notrack" | "log" => {
            kind.to_owned()
        }
        "counter" => "counter packets 0 bytes 0".to_owned(),
        "jump" | "goto" => format!("{kind} {}", part("target")),
        "reject" => match body["type"].as_str() {
            Some("tcp reset") => "reject with tcp reset".to_owned(),
            Some(_) => format!("reject with {} {}", part("type"), part("expr")),
            None => "reject".to_owned(),
        },
        "snat" => match body.get("family") {
            Some(family) => format!("snat {} to {}", text(family), part("addr")),
            None => format!("snat to {}", part("addr")),
        },
        "vmap" => format!("{} vmap {}", part("key"), part("data")),
        "mangle" => format!("{} set {}", part("key"), part("value")),
        "limit" | "quota" => kind.to_owned(),
        "ct count" => format!("ct count {}", part("val")),
        "ct helper" => format!("ct helper set {}", text(body)),
        "meter" => format!("meter {} {{ {} }}", part("name"), part("key")),
        "set" => {
            let limit = if body.get("stmt").is_some() { " limit" } else { "" };
            format!("{} {} {{ {}{limit} }}", part("op"), part("set"), part("elem"))
        }
        "flow" => format!("flow add {}", part("flowtable")),
        "xt" if !body.is_null() => format!("xt {} {}", part("type"), part("name")),
        _ => format!("{}{UNKNOWN}", kind.replace(|c: char| !c.is_ascii_alphanumeric(), "-")),
    }
}

fn members(members: &[Value]) -> String {
    let member = |member: &Value| match member.as_array().map(Vec::as_slice) {
        Some([key, result]) => format!("{} : {}", text(key), statement(result)),
        _ => text(member),
    };
    format!("{{ {} }}", members.iter().map(member).collect::<Vec<_>>().join(", "))
}

/// In quotes if it would otherwise be more than one word.
fn word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "@*_-./:!<=>".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("\"{}\"", word.replace(|c: char| c == '"' || c.is_control(), " "))
}

fn text(value: &Value) -> String {
    let joined = |all: &Value, between| match all.as_array() {
        Some(all) => all.iter().map(text).collect::<Vec<_>>().join(between),
        None => text(all),
    };
    let (kind, body) = match value {
        Value::String(string) => return word(string),
        Value::Array(_) => return joined(value, ","),
        Value::Number(_) | Value::Bool(_) => return value.to_string(),
        _ => only_entry(value).unwrap_or(("", &Value::Null)),
    };
    let part = |key: &str| text(&body[key]);
    match kind {
        "payload" => format!("{} {}", part("protocol"), part("field")),
        "ct" if body.get("dir").is_some() => format!("ct {} {}", part("dir"), part("key")),
        "meta" | "ct" | "rt" => format!("{kind} {}", part("key")),
        "exthdr" => format!("{} {}", part("name"), part("field")),
        "tcp option" => format!("tcp option {}", part("name")),
        "fib" => format!("fib {} {}", joined(&body["flags"], " . "), part("result")),
        "prefix" => format!("{}/{}", part("addr"), part("len")),
        "range" => joined(body, "-"),
        "concat" => joined(body, " . "),
        "&" => joined(body, " & "),
        "|" => joined(body, ","),
        "elem" if body.get("limit").is_none() => part("val"),
        "set" => members(body.as_array().map_or(std::slice::from_ref(body), Vec::as_slice)),
        _ => UNKNOWN.to_owned(),
    }
}
