//! `slimguard install`, and each documented way to link against what it writes.

use std::fs;
use std::path::Path;

use object::{Object, ObjectSection};

use crate::skips::installed;
use crate::{Folder, output};

/// Its own object names no allocation function, so a linker sees no need for the library.
const BUG: &str = "#include <glob.h>
    #include <slimguard.h>
    int main(void) {
        glob_t found, copy;
        glob(\"/\", 0, 0, &found);
        found.gl_pathc = 0;
        copy = found;
        globfree(&found);
        globfree(&copy);
    }";

/// A folder with the buggy program's source, and an installation in `prefix`.
fn with_installation(prefix: &str) -> Folder {
    let folder = Folder::new();
    output(folder.command("install --prefix").arg(prefix)).exits(0);
    folder.write("bug.c", BUG);
    folder
}

impl Folder {
    #[track_caller]
    fn is_on_slimguard(&self, program: &str) {
        let mut bug = self.program(self.path(program).to_str().unwrap(), "");
        output(bug.env("LD_LIBRARY_PATH", "p/lib")).says("slimguard: double free");
    }

    /// Runs a build tool that is to find the installation in `prefix`.
    #[track_caller]
    fn build(&self, prefix: &str, tool: &str, words: &str) -> String {
        let mut command = self.program(tool, words);
        command.env("PKG_CONFIG_PATH", self.path(prefix).join("lib/pkgconfig"));
        command.env("CMAKE_PREFIX_PATH", self.path(prefix));
        output(command.env("LDFLAGS", "-Wl,--as-needed,--gc-sections")).exits(0).out
    }

    fn has_static_libc(&self) -> bool {
        output(&mut self.program("cc", "-print-file-name=libc.a")).out.starts_with('/')
    }
}

#[test]
fn each_documented_link_line_keeps_the_allocator() {
    let folder = with_installation("p");
    let mut ways = vec![
        "-lslimguard".to_owned(),
        "-lslimguard-keep -lslimguard".into(),
        "-Wl,--push-state,--no-as-needed -lslimguard -Wl,--pop-state".into(),
        "-Wl,-u,malloc p/lib/libslimguard.a -lpthread -ldl".into(),
        "-Wl,-u,malloc -lslimguard-copies -l:libslimguard.a -lpthread -ldl".into(),
    ];
    let (pkg_config, static_libc) = (installed("pkg-config"), folder.has_static_libc());
    if static_libc {
        ways.push(
            "-static -Wl,--eh-frame-hdr,-u,malloc p/lib/libslimguard.a -lpthread -ldl".into(),
        );
    }
    if pkg_config {
        ways.push(folder.build("p", "pkg-config", "--cflags --libs slimguard"));
    }
    if pkg_config && static_libc {
        ways.push(folder.build("p", "pkg-config", "--static --libs slimguard") + " -static");
    }
    for way in ways {
        let flags = format!("-Ip/include -Lp/lib -Wl,--as-needed,--gc-sections {way}");
        folder.compile("bug.c", BUG, &flags);
        folder.is_on_slimguard("bug");
    }

    folder.compile("bug.c", BUG, "-Ip/include -Wl,--as-needed p/lib/libslimguard.a");
    let mut dropped = folder.program(folder.path("bug").to_str().unwrap(), "");
    assert!(!output(&mut dropped).err.contains("slimguard"), "the program no longer tests this");
}

#[test]
fn the_archive_gets_checked_copies_where_a_program_can_have_them() {
    const COPY: &str = "#include <stdlib.h>
        #include <string.h>
        int main(int count, char **words) { free(strcpy(malloc(strlen(*words) + 1 - count), *words)); }";
    let folder = with_installation("p");
    let ways = [("", "strcpy would write"), ("-static", "detected in free")];
    for (way, said) in ways.into_iter().filter(|it| it.0.is_empty() || folder.has_static_libc()) {
        let flags = format!("-fno-builtin {way} -Lp/lib -lslimguard-copies p/lib/libslimguard.a");
        folder.compile("copy.c", COPY, &flags);
        output(&mut folder.program(folder.path("copy").to_str().unwrap(), "")).says(said);
    }
}

#[test]
fn cmake_finds_the_package_and_the_pkg_config_file() {
    if !installed("cmake") || !installed("make") || !installed("pkg-config") {
        return;
    }
    let folder = with_installation("a prefix");
    folder.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.13)
        project(bug C)
        find_package(slimguard 99 QUIET)
        if(slimguard_FOUND)
          message(FATAL_ERROR \"any version is accepted\")
        endif()
        find_package(slimguard 0.1 REQUIRED)
        find_package(PkgConfig REQUIRED)
        pkg_check_modules(PC REQUIRED IMPORTED_TARGET slimguard)
        add_library(bug OBJECT bug.c)
        target_link_libraries(bug PRIVATE slimguard::slimguard)
        function(way name)
          add_executable(${name} $<TARGET_OBJECTS:bug>)
          target_link_libraries(${name} PRIVATE ${ARGN})
        endfunction()
        way(shared slimguard::slimguard)
        way(archive slimguard::static)
        way(imported PkgConfig::PC)
        way(listed ${PC_LINK_LIBRARIES})",
    );
    folder.build("a prefix", "cmake", "-S . -B out");
    folder.build("a prefix", "cmake", "--build out");
    for way in ["shared", "archive", "imported", "listed"] {
        folder.is_on_slimguard(&format!("out/{way}"));
    }
}

#[test]
fn meson_finds_the_pkg_config_file() {
    if !installed("meson") || !installed("ninja") || !installed("pkg-config") {
        return;
    }
    let folder = with_installation("a prefix");
    folder.write(
        "meson.build",
        "project('bug', 'c')
        executable('shared', 'bug.c', dependencies: dependency('slimguard'))
        executable('archive', 'bug.c', dependencies: dependency('slimguard', static: true))",
    );
    folder.build("a prefix", "meson", "setup out");
    folder.build("a prefix", "ninja", "-C out");
    folder.is_on_slimguard("out/shared");
    folder.is_on_slimguard("out/archive");
}

#[test]
fn a_staged_installation_names_its_final_folders() {
    let folder = Folder::new();
    let prefix = folder.path("final");
    let stage = |libdir: &Path| {
        let mut install = folder.command("install --prefix final --libdir");
        let listed = output(install.arg(libdir).env("DESTDIR", "stage")).exits(0).out;
        assert!(
            listed.lines().all(|file| file.starts_with("stage/") && folder.path(file).is_file())
        );
        let read = |name| folder.read(&format!("stage{}/{name}", prefix.join(libdir).display()));
        (read("pkgconfig/slimguard.pc"), read("cmake/slimguard/slimguard-config.cmake"))
    };
    let (pkg_config, cmake) = stage("lib/multi-arch/".as_ref());
    let start = format!("prefix={}\nlibdir=${{prefix}}/lib/multi-arch\n", prefix.display());
    assert!(pkg_config.starts_with(&start), "{pkg_config}");
    assert!(cmake.contains("_lib}/../../include"), "{cmake}");

    let apart = folder.path("apart");
    let (pkg_config, cmake) = stage(&apart);
    assert!(pkg_config.contains(&format!("\nlibdir={}\n", apart.display())), "{pkg_config}");
    assert!(cmake.contains(&format!("\"{}/include\"", prefix.display())), "{cmake}");
    assert!(!prefix.exists() && !apart.exists());
}

#[test]
fn programs_need_only_the_soname_and_the_plain_name_still_preloads() {
    let folder = Folder::new();
    // Earlier installations have a file where the link goes.
    fs::create_dir_all(folder.path("p/lib")).unwrap();
    folder.write("p/lib/libslimguard.so", "old");
    for _ in 0..2 {
        folder.slimguard("install --prefix p").exits(0);
    }
    folder.compile("bug.c", BUG, "-Ip/include");
    let mut bug = folder.program(folder.path("bug").to_str().unwrap(), "");
    output(bug.env("LD_PRELOAD", "p/lib/libslimguard.so")).says("slimguard: double free");

    folder.compile("bug.c", BUG, "-Ip/include -Lp/lib -lslimguard-keep -lslimguard");
    let plain = folder.path("p/lib/libslimguard.so");
    assert_eq!(fs::read_link(&plain).unwrap(), Path::new("libslimguard.so.0"));
    fs::remove_file(plain).unwrap();
    folder.is_on_slimguard("bug");
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn the_keeping_object_leaves_control_flow_protection_on() {
    let bytes = fs::read(with_installation("p").path("p/lib/libslimguard-keep.a")).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let note = file.section_by_name(".note.gnu.property").unwrap().data().unwrap();
    assert_eq!(note[24] & 0b11, 0b11);
    assert_eq!(file.section_by_name(".note.GNU-stack").unwrap().size(), 0);
}

#[test]
fn the_man_pages_have_every_command_and_option() {
    let folder = with_installation("p");
    let page = |name: &str| folder.read(&format!("p/share/man/{name}")).replace("\\-", "-");
    let help = folder.slimguard("--help").exits(0).out;
    let commands = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    for name in commands.lines().filter_map(|line| line.split_whitespace().next()) {
        if name != "help" {
            assert!(page("man1/slimguard.1").contains(&format!("slimguard-{name}(1)")));
            assert!(page(&format!("man1/slimguard-{name}.1")).contains(".SH EXAMPLES"));
        }
    }
    assert!(page("man1/slimguard-install.1").contains("--libdir"));
    let options = page("man7/slimguard-options.7");
    for setting in slimguard::Options::new().to_string().split(',') {
        let key = setting.split('=').next().unwrap();
        assert!(options.contains(&format!(".TP\n\\fB{key}\\fR\n")), "{key}");
    }
    assert!(options.contains("16 in debug"), "{options}");
}

#[test]
fn a_bad_folder_is_refused() {
    let folder = Folder::new();
    folder.write("file", "");
    folder.slimguard("install --prefix file").exits(2).says("cannot write");
    folder.slimguard("install --prefix p --libdir $LIB").exits(2).says("without `$`");
    assert!(!folder.path("p").exists());
}

#[test]
fn the_embedded_library_has_the_profile_of_a_release() {
    let profile = |manifest: &'static str| {
        manifest.split("[profile.release]\n").nth(1).unwrap().split("\n\n").next().unwrap().trim()
    };
    let (nested, own) =
        (include_str!("../../library/workspace.toml"), include_str!("../../../Cargo.toml"));
    assert_eq!(profile(nested), profile(own));
}
