#[test]
fn a_message_right_behind_the_hello_is_delivered() {
    let scenario = mesh::protocols().load("race.toml").unwrap();
    assert!(scenario.run(scenario.seed()).passed);
    insta::assert_snapshot!(scenario.sweep(0..1000), @"passed: 1000 runs: 1000 connected");
}
