//! Each mistake gives one error, on the offending token, with the remedy.
//!
//! After a deliberate change of wording, run this with `TRYBUILD=overwrite` and read the diff.

#[test]
fn each_mistake_gives_one_error_with_its_remedy() {
    trybuild::TestCases::new().compile_fail("tests/mistakes/*.rs");
}
