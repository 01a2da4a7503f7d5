#[test]
fn two_ranks_keep_one_link() {
    let result = mesh::protocols().load("pair.toml").unwrap().run(0);
    insta::assert_snapshot!(result.outline(), @r"
    connected
    link 0 - 1: tcp 10.0.0.1 - 10.0.0.2
    ");
}

#[test]
fn every_seed_connects() {
    let result = mesh::protocols().load("job.toml").unwrap().sweep(0..1000);
    insta::assert_snapshot!(result, @"passed: 1000 runs: 1000 connected");
}
