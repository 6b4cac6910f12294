//! The embedded extension, as the trusted compiler describes it.

use splinter_artifact::Artifact;

#[test]
fn exactly_the_queries_are_read_only_and_every_function_may_move() {
    let artifact = Artifact::parse(splinter_tao::EXTENSION.to_vec()).unwrap();
    let manifest = artifact.manifest();
    let names = |read_only| {
        let functions = manifest.functions.iter().filter(|one| one.read_only == read_only);
        let mut names: Vec<_> = functions.map(|function| function.name.as_str()).collect();
        names.sort_unstable();
        names.join(" ")
    };
    assert_eq!(manifest.name, "tao");
    assert_eq!(
        names(true),
        "assoc_count assoc_get assoc_range assoc_time_range get_inverse obj_get suggest_friends"
    );
    assert_eq!(
        names(false),
        "assoc_add assoc_add_many assoc_change_type assoc_delete \
         obj_add obj_delete obj_put obj_update set_inverse"
    );
    assert!(manifest.functions.iter().all(|function| !function.server_only));
}
