"""Running the frozen vision models, in PyTorch or as ONNX graphs.

On a CPU, a model whose graph is at hand needs neither torch nor transformers.

network.py, framing.py      A model as one PyTorch module, and how photos become its input
conversion.py, graphs.py    Its export to ONNX, once for all commands
converter.py                The process that exports it
keeping.py                  The folder in which graphs and other slow results are kept
quantisation.py             Its form in 8-bit integers
openvino_model.py           Running the graph on a CPU
torch_model.py              Running the module, anywhere else
loading.py                  The choice between the two
devices.py, machine.py      The GPU or the CPU's cores that it runs on
ranks.py                    The processes of a torchrun job
collector.py                Sparing imports and large tables from Python's cycle collector
unpickling.py               Reading PyTorch's files without running them
old_torch_files.py          The same for those from before PyTorch 1.6
"""
