//! Generates the shop's gRPC code. `protox` reads the schema, so `protoc` is not needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let schema = protox::compile(["shop.proto"], ["proto"])?;
    tonic_prost_build::compile_fds(schema)?;
    Ok(())
}
