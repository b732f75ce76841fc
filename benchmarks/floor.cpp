// Microseconds a record for the least that any loader must do, on one thread. See floor.py.
#include <chrono>
#include <cstdio>
#include <fcntl.h>
#include <fstream>
#include <string>
#include <unistd.h>
#include <vector>

#include <jpeglib.h>
#include <libdeflate.h>

struct Task {
  size_t offset, size;
  JDIMENSION top, left, height, width;
};

std::vector<unsigned char> input(64 << 20), output(64 << 20);

void decode_window(Task task) {
  jpeg_decompress_struct handle;
  jpeg_error_mgr errors;
  handle.err = jpeg_std_error(&errors);
  jpeg_create_decompress(&handle);
  jpeg_mem_src(&handle, input.data(), task.size);
  jpeg_read_header(&handle, TRUE);
  handle.out_color_space = handle.num_components == 4 ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&handle);
  jpeg_crop_scanline(&handle, &task.left, &task.width);
  jpeg_skip_scanlines(&handle, task.top);
  for (JSAMPROW row = output.data(); handle.output_scanline < task.top + task.height;)
    jpeg_read_scanlines(&handle, &row, 1);
  jpeg_destroy_decompress(&handle);
}

int main(int, char **arguments) {
  const std::string codec = arguments[1];
  const int file = open(arguments[2], O_RDONLY);
  std::ifstream listed(arguments[3]);
  std::vector<Task> tasks;
  for (Task t; listed >> t.offset >> t.size >> t.top >> t.left >> t.height >> t.width;)
    tasks.push_back(t);
  libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();

  const auto began = std::chrono::steady_clock::now();
  for (const Task &task : tasks) {
    if (pread(file, input.data(), task.size, off_t(task.offset)) != ssize_t(task.size))
      return 1;
    size_t made;
    if (codec == "jpeg")
      decode_window(task);
    else if (codec == "zlib" && libdeflate_zlib_decompress(inflater, input.data(), task.size,
                                                           output.data(), output.size(), &made))
      return 1;
  }
  const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - began;
  std::printf("%f\n", spent.count() / double(tasks.size()));
}
