//! Generates the gRPC code. `protox` parses the definitions, so the build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = [
        "csi.proto",
        "daemon.proto",
        "operator.proto",
        "registration.proto",
        "saved.proto",
    ];
    tonic_prost_build::configure()
        .bytes(".larder.operator.v1.IndexChunk.data")
        .btree_map(".")
        // These may hold secrets: lib.rs gives them a `Debug` that shows none.
        .skip_debug([
            ".larder.operator.v1.Credentials",
            ".larder.saved.v1.PeerIdentity",
            ".csi.v1.NodePublishVolumeRequest",
        ])
        .compile_fds(protox::compile(files, ["proto"])?)?;
    Ok(())
}
