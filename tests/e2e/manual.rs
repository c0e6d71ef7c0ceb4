//! The manual's examples and links, held to the product.

use std::fs;
use std::path::{Path, PathBuf};

use kernq_tests::{Cluster, Outcome, Site, built, checkout};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(checkout("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain(["README.md", "examples/README.md"].map(checkout));
    let paths = paths.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).map(move |rest| rest.split(close).next().unwrap())
}

#[test]
fn the_readmes_job_runs() {
    let readme = fs::read_to_string(checkout("README.md")).unwrap();
    let site = Site::new();
    site.write("job.toml", between(&readme, "```toml\n", "```").next().unwrap());
    site.kernq(&["check", "job.toml"]).ok().says("100,000 tasks");
    site.kernq(&["run", "job.toml", "--set", "a=0"]).ok();
    assert_eq!(site.npy("out/y.npy").values::<f32>(), [1.0; 1024]);
}

/// A block that opens with the name of a role's config file has that role's keys.
#[test]
fn config_files_are_valid() {
    let site = Site::new();
    let mut checked = 0;
    for (_, text) in pages() {
        for block in between(&text, "```toml\n# ", "```") {
            let Some((role @ ("agent" | "scheduler"), keys)) = block.split_once(".toml\n") else {
                continue;
            };
            // The files that it names belong to the reader's machine.
            let keys: Vec<_> = keys.lines().filter(|line| !line.contains("\"/etc/")).collect();
            site.write("role.toml", keys.join("\n"));
            site.write("token", "secret");
            let flags = ["--config", "role.toml", "--token-file", "token", "--root", "root"];
            site.kernq(&[&["service", "install", role], &flags[..]].concat()).ok();
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn links_lead_somewhere() {
    for (path, text) in pages() {
        for link in between(&text, "](", ")").filter(|link| !link.contains("://")) {
            let (name, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if name.is_empty() { path.clone() } else { path.with_file_name(name) };
            let found = file.exists() && (anchor.is_empty() || has_anchor(&file, anchor));
            assert!(found, "{} links to {link}", path.display());
        }
    }
}

fn has_anchor(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap().to_lowercase();
    let headings = text.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    let is_dropped = |c: char| c.is_ascii_punctuation() && !"-_".contains(c);
    headings
        .map(|(_, words)| words.replace(is_dropped, "").replace(' ', "-"))
        .any(|it| it == anchor)
}

/// Saves each block that opens with its file's name, and runs the `sh` blocks in one shell. The blocks
/// that install services are `console` ones, which `scripts/test-deb` follows.
fn follow(guide: &str) {
    let (cluster, text) = (
        Cluster::with_agent(&["--allow-commands"]),
        fs::read_to_string(checkout("docs").join(guide)).unwrap(),
    );
    let mut script = String::new();
    for (kind, block) in text.split("```").skip(1).step_by(2).filter_map(|it| it.split_once('\n')) {
        let name = block
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("# ").or(line.strip_prefix("// ")));
        match name {
            _ if kind == "sh" => script += block,
            Some(name) => drop(cluster.write(name, block)),
            None => {}
        }
    }
    assert!(script.contains("kernq "));
    std::os::unix::fs::symlink(checkout("config"), cluster.path("config")).unwrap();
    let path = format!("{}:/usr/bin:/bin", built("kernq").parent().unwrap().display());
    Outcome::of(
        cluster.program("bash").env("PATH", path).args(["-exo", "pipefail", "-c", &script]),
    )
    .ok();
}

#[test]
fn the_guide_to_a_first_job_works() {
    follow("first-job.md");
}

#[test]
fn the_guide_to_tuning_works() {
    follow("tuning.md");
}

#[test]
fn the_guide_to_training_jobs_works() {
    follow("commands.md");
}

#[test]
fn the_guide_to_sharing_works() {
    follow("sharing.md");
}

#[test]
fn the_guide_to_a_cluster_works() {
    follow("cluster.md");
}
