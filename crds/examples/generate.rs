//! Prints the Dataset CRD, for `charts/larder/templates/crd-dataset.yaml`.

fn main() -> Result<(), larder_crds::YamlError> {
    print!("{}", larder_crds::dataset_yaml()?);
    Ok(())
}
