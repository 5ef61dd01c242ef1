use crate::{Folder, output};

#[test]
fn programs_link_against_what_is_installed() {
    let folder = Folder::new();
    folder.slimguard("install --prefix p").exits(0);
    let source = "#include <slimguard.h>\n#include <stdlib.h>
        int main(void) { char *block = malloc(8); free(block); free(block); }";
    let mut ways = vec!["-Ip/include p/lib/libslimguard.a -lpthread -ldl".to_owned()];
    let mut query = folder.program("pkg-config", "--cflags --libs slimguard");
    ways.push(match query.env("PKG_CONFIG_PATH", folder.path("p/lib/pkgconfig")).output() {
        Ok(flags) => String::from_utf8(flags.stdout).unwrap(),
        Err(_) => "-Ip/include -Lp/lib -lslimguard".into(),
    });
    for flags in ways {
        folder.compile("bug.c", source, &flags);
        let mut bug = folder.program(folder.path("bug").to_str().unwrap(), "");
        output(bug.env("LD_LIBRARY_PATH", "p/lib")).says("slimguard: double free");
    }
    folder.slimguard("install --prefix bug.c").exits(2).says("cannot write");
}
