//! Small files of `/proc` and `/sys` that are kept open and read again and again.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::descriptor::Descriptor;

#[derive(Debug)]
pub struct KernelFile(Descriptor);

impl KernelFile {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        // A file that could not be kept would still take one of the job's numbers for a moment.
        if Descriptor::available() == 0 {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        Descriptor::adopt(File::open(path)?).map(Self)
    }

    /// A file in the folder of one of this process's threads.
    pub fn of_thread(tid: u32, name: &str) -> io::Result<Self> {
        Self::open(format!("/proc/self/task/{tid}/{name}"))
    }

    /// As much of the file as fits. None once the job has closed it, or what it describes is gone.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let length = self.0.get()?.read_at(buffer, 0).ok()?;
        Some(&buffer[..length])
    }

    pub fn read_all(&self) -> Option<Vec<u8>> {
        let (mut bytes, mut piece) = (Vec::new(), [0; 4096]);
        while let length @ 1.. = self.0.get()?.read_at(&mut piece, bytes.len() as u64).ok()? {
            bytes.extend_from_slice(&piece[..length]);
        }
        Some(bytes)
    }

    pub fn read_text<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a str> {
        std::str::from_utf8(self.read(buffer)?).ok()
    }
}
