// Runs a scripted detector without Python, and prints a line per detection: label, score, box.
// `make demo` leaves both of its inputs in out/.
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iostream>
#include <iterator>

namespace {

at::Tensor load_tensor(const char* path) {
  std::ifstream file(path, std::ios::binary);
  TORCH_CHECK(file, "cannot open ", path);
  return torch::jit::pickle_load(std::vector<char>(std::istreambuf_iterator<char>(file), {}))
      .toTensor();
}

void detect(const char* model_path, const char* image_path) {
  const c10::InferenceMode inference;
  torch::jit::Module model = torch::jit::load(model_path);
  // A scripted torchvision detector returns (losses, detections per image).
  const c10::IValue output = model.forward({std::vector{load_tensor(image_path)}});
  const auto found = output.toTupleRef().elements()[1].toListRef()[0].toGenericDict();
  const auto field = [&](const char* name) { return found.at(name).toTensor(); };
  const at::Tensor labels = field("labels"), scores = field("scores"), boxes = field("boxes");
  for (int64_t i = 0; i < boxes.size(0); ++i) {
    std::cout << labels[i].item<int64_t>() << ' ' << scores[i].item<float>();
    for (int corner = 0; corner < 4; ++corner) std::cout << ' ' << boxes[i][corner].item<float>();
    std::cout << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: detect MODEL.pt IMAGE.pt (a [3, H, W] tensor from torch.save)\n";
    return 2;
  }
  try {
    detect(argv[1], argv[2]);
  } catch (const c10::Error& error) {
    std::cerr << error.what_without_backtrace() << '\n';
    return 1;
  }
}
