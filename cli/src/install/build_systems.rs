//! The files by which pkg-config and CMake find an installation.

use std::path::{Component, Path};

use anyhow::{Context, Result};

use super::{SHARED_NAME, SONAME};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// `lib` from the prefix on, if it lies within. The installation can then be moved.
fn within<'a>(prefix: &Path, lib: &'a Path) -> Option<&'a Path> {
    lib.strip_prefix(prefix)
        .ok()
        .filter(|rest| rest.components().all(|c| c != Component::ParentDir))
}

/// The path with a backslash before each character of `special`.
fn escape(path: &Path, special: &str) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(['\n', '\r', '$']));
    let text = text.context("pkg-config needs folders in UTF-8, without `$` or line breaks")?;
    Ok(text
        .chars()
        .flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c]))
        .collect())
}

pub fn pkg_config(prefix: &Path, lib: &Path) -> Result<String> {
    let escape = |path| escape(path, " \t\"'\\#");
    let libdir = match within(prefix, lib) {
        Some(rest) => format!("${{prefix}}/{}", escape(rest)?),
        None => escape(lib)?,
    };
    let prefix = escape(prefix)?;
    Ok(format!(
        "prefix={prefix}
libdir={libdir}
includedir=${{prefix}}/include

Name: slimguard
Description: A hardened heap allocator
Version: {VERSION}
Cflags: -I${{includedir}}
Libs: -L${{libdir}} -lslimguard-keep -lslimguard
Libs.private: -Wl,--eh-frame-hdr -lpthread -ldl
"
    ))
}

pub fn cmake(prefix: &Path, lib: &Path) -> Result<String> {
    let prefix = match within(prefix, lib) {
        Some(rest) => format!("${{_slimguard_lib}}{}", "/..".repeat(rest.components().count())),
        None => escape(prefix, "\"\\")?,
    };
    Ok(format!(
        r#"if(TARGET slimguard::slimguard)
  return()
endif()

get_filename_component(_slimguard_lib "${{CMAKE_CURRENT_LIST_DIR}}/../.." REALPATH)
get_filename_component(_slimguard_include "{prefix}/include" ABSOLUTE)

# The linker keeps a library only for the objects before it, so each is named again after the one
# object that always needs it.
set(_slimguard_keep "${{_slimguard_lib}}/libslimguard-keep.a")

add_library(slimguard::slimguard SHARED IMPORTED)
set_target_properties(slimguard::slimguard PROPERTIES
  IMPORTED_LOCATION "${{_slimguard_lib}}/{SHARED_NAME}"
  IMPORTED_SONAME "{SONAME}"
  INTERFACE_INCLUDE_DIRECTORIES "${{_slimguard_include}}"
  INTERFACE_LINK_LIBRARIES "${{_slimguard_keep}};${{_slimguard_lib}}/libslimguard.so")

add_library(slimguard::static STATIC IMPORTED)
set_target_properties(slimguard::static PROPERTIES
  IMPORTED_LOCATION "${{_slimguard_lib}}/libslimguard.a"
  INTERFACE_INCLUDE_DIRECTORIES "${{_slimguard_include}}"
  INTERFACE_LINK_LIBRARIES
    "${{_slimguard_keep}};slimguard-copies;${{_slimguard_lib}}/libslimguard.a;-Wl,--eh-frame-hdr;pthread;dl"
  INTERFACE_LINK_DIRECTORIES "${{_slimguard_lib}}")

unset(_slimguard_lib)
unset(_slimguard_include)
unset(_slimguard_keep)
"#
    ))
}

/// As with the SONAME, a version serves those before it that have the same major number.
pub fn cmake_version() -> String {
    format!(
        r#"set(PACKAGE_VERSION "{VERSION}")
if(PACKAGE_FIND_VERSION_MAJOR EQUAL {major}
    AND NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION_RANGE AND (PACKAGE_VERSION VERSION_GREATER PACKAGE_FIND_VERSION_MAX
    OR (PACKAGE_FIND_VERSION_RANGE_MAX STREQUAL "EXCLUDE"
      AND PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION_MAX)))
  set(PACKAGE_VERSION_COMPATIBLE FALSE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
if(CMAKE_SIZEOF_VOID_P AND NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(PACKAGE_VERSION_UNSUITABLE TRUE)
endif()
"#,
        major = env!("CARGO_PKG_VERSION_MAJOR"),
    )
}
