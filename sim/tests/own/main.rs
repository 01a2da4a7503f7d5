//! Users' own protocols, in Rust and as programs, through the library.

mod costs;
mod exchange;
mod in_rust;
mod programs;
#[path = "../../../examples/varied/redial.rs"]
mod redial;
mod scripted;

const TWO_HOSTS: &str = r#"
[[hosts]]
name = "node"
count = 2
interfaces = [{ name = "eth0", addrs = ["10.0.0.1/24"] }]
"#;
