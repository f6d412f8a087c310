//! These folders are embedded by macros, which do not notice a new file.

fn main() {
    for folder in ["migrations", "console", "client"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
