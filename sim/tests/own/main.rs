//! Users' own protocols, in Rust and as programs, through the library.

mod in_rust;
mod programs;

const TWO_HOSTS: &str = r#"
[[hosts]]
name = "node"
count = 2
interfaces = [{ name = "eth0", addrs = ["10.0.0.1/24"] }]
"#;
