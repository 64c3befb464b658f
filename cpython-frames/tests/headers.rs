//! Has a C compiler hold the offsets against CPython's own headers.
//!
//! It checks the interpreter that `PYO3_PYTHON` names, or else `python3`. `CC` may name a compiler for arm64.

use std::io::Write;
use std::process::{Command, Stdio};

use cpython_frames::layout::*;

const INCLUDES: &str = "
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <pycore_interp.h>
#include <pycore_runtime.h>
#if PY_MINOR_VERSION >= 11
#include <pycore_dict.h>
#include <pycore_frame.h>
#include <pycore_moduleobject.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <pycore_interpframe_structs.h>
#endif
";

/// Expressions in C, each with the value that the reader takes it to have.
fn claims(layout: &Layout) -> Vec<(String, usize)> {
    let Layout { minor, thread, frame, code, .. } = *layout;
    let mut fields = vec![
        ("PyObject", "ob_type", OBJECT_TYPE),
        ("PyVarObject", "ob_size", OBJECT_LENGTH),
        ("PyASCIIObject", "length", OBJECT_LENGTH),
        ("PyASCIIObject", "state", STRING_STATE),
        ("PyBytesObject", "ob_sval", BYTES_DATA),
        ("PyUnicodeObject", "data", layout.string_headers.1),
        ("PyTypeObject", "tp_basicsize", TYPE_BASIC_SIZE),
        ("PyTypeObject", "tp_flags", TYPE_FLAGS),
        ("PyTypeObject", "tp_dictoffset", TYPE_DICT_OFFSET),
        ("PyDictObject", "ma_keys", DICT_KEYS),
        ("PyDictObject", "ma_values", DICT_VALUES),
        ("PyThreadState", "next", THREAD_NEXT),
        ("PyThreadState", "interp", THREAD_INTERPRETER),
        ("PyThreadState", "thread_id", thread.pthread),
        ("PyThreadState", "id", thread.id),
        ("PyCodeObject", "co_filename", code.file),
        ("PyCodeObject", "co_name", code.name),
        ("PyCodeObject", "co_firstlineno", code.first_line),
        ("PyCodeObject", if minor == 9 { "co_lnotab" } else { "co_linetable" }, code.line_table),
    ];
    fields.push(match layout.first_thread {
        FirstThread::At(at) => {
            ("PyInterpreterState", if minor < 11 { "tstate_head" } else { "threads.head" }, at)
        }
        FirstThread::PublishedAt(at) => {
            ("_PyRuntimeState", "debug_offsets.interpreter_state.threads_head", at)
        }
    });
    let (class, innermost, names) = match minor {
        9 => ("PyFrameObject", "frame", ["f_back", "f_code", "f_lasti", "f_executing"]),
        10 => ("PyFrameObject", "frame", ["f_back", "f_code", "f_lasti", "f_state"]),
        11 | 12 => ("_PyInterpreterFrame", "cframe", ["previous", "f_code", "prev_instr", "owner"]),
        _ => ("_PyInterpreterFrame", "current_frame", ["previous", "f_executable", "instr_ptr", "owner"]),
    };
    fields.push(("PyThreadState", innermost, thread.frame));
    let offsets = [frame.caller, frame.code, frame.instruction, frame.state];
    fields.extend(names.into_iter().zip(offsets).map(|(name, at)| (class, name, at)));
    fields.extend(thread.in_cframe.map(|at| ("_PyCFrame", "current_frame", at)));
    fields.extend(code.first_traceable.map(|at| ("PyCodeObject", "_co_firsttraceable", at)));
    // Earlier headers do not show these. The tests of threads' names cover them.
    if minor >= 11 {
        fields.extend([
            ("PyCodeObject", "co_code_adaptive", code.header),
            ("PyModuleObject", "md_dict", MODULE_DICT),
            ("PyHeapTypeObject", "ht_cached_keys", layout.shared_keys),
            ("PyDictValues", "values", layout.first_value),
        ]);
    }
    let offsets = fields.into_iter().map(|(class, field, at)| (format!("offsetof({class}, {field})"), at));
    let (ascii, other) = layout.string_headers;
    offsets
        .chain([("sizeof(PyASCIIObject)".into(), ascii), ("sizeof(PyCompactUnicodeObject)".into(), other)])
        .collect()
}

#[test]
fn the_offsets_are_those_of_the_headers() {
    let script = "import sys, sysconfig; print(sys.version_info.minor, sysconfig.get_path('include'))";
    let python = std::env::var_os("PYO3_PYTHON").unwrap_or("python3".into());
    let answer =
        String::from_utf8(Command::new(python).args(["-c", script]).output().unwrap().stdout).unwrap();
    let (minor, folder) = answer.trim().split_once(' ').unwrap();
    if !std::path::Path::new(folder).join("Python.h").exists() {
        return eprintln!("skipped: {folder} has no headers; install python3-dev");
    }
    let claims = claims(&Layout::of(minor.parse().unwrap()).unwrap());
    let asserts = claims.iter().map(|(value, at)| format!("_Static_assert({value} == {at}, \"{value}\");\n"));
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()))
        .args(["-fsyntax-only", "-w", "-xc", "-", "-I", folder, "-I", &format!("{folder}/internal")])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    compiler
        .stdin
        .take()
        .unwrap()
        .write_all((INCLUDES.to_owned() + &String::from_iter(asserts)).as_bytes())
        .unwrap();
    assert!(compiler.wait().unwrap().success());
}
