#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace dewar::test {

// A new folder under $TMPDIR, removed with all that is in it.
class TempDir {
 public:
  TempDir();
  // The same under another folder.
  explicit TempDir(const std::string& parent);
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string file(std::string_view name) const;
  // Returns the file's path.
  std::string write(std::string_view name, std::string_view content) const;
  // Sorted.
  [[nodiscard]] std::vector<std::string> names() const;

 private:
  std::string path_;
};

// An empty file on tmpfs, which other processes can open by its path. It takes no room in /dev/shm,
// where a container has only 64 MiB by default.
class MemoryFile {
 public:
  MemoryFile();
  ~MemoryFile();
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  [[nodiscard]] std::string path() const;

 private:
  int descriptor_;
};

// Empty if the file is absent.
std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view content);

// source_path("conf/dewar.conf"), build_path("dewar-server")
std::string source_path(std::string_view relative);
std::string build_path(std::string_view relative);

}  // namespace dewar::test
