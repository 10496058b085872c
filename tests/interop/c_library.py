"""c_library.py LIBRARY FOLDER INPUT_TENSOR OUTPUT_TENSOR IMAGES.npy LOGITS.npy

Runs a SavedModel from bytes to floats through TensorFlow's C API. It is a program of its own, so that nothing of
Python's TensorFlow has been loaded.
"""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np

TF_UINT8 = 4


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def load(path: str) -> ctypes.CDLL:
    """The library, with those results declared that are not an int."""
    library = ctypes.CDLL(path)
    giving_pointers = ("NewStatus", "NewGraph", "NewSessionOptions", "LoadSessionFromSavedModel", "AllocateTensor")
    for name in (*giving_pointers, "GraphOperationByName", "TensorData"):
        getattr(library, f"TF_{name}").restype = POINTER(ctypes.c_byte)
    library.TF_Message.restype = c_char_p
    library.TF_Dim.restype = c_int64
    library.TF_TensorByteSize.restype = c_size_t
    return library


def main(path: str, folder: str, input_name: str, output_name: str, images_file: str, logits_file: str) -> None:
    tf = load(path)
    status, graph = tf.TF_NewStatus(), tf.TF_NewGraph()

    def check() -> None:
        if tf.TF_GetCode(status) != 0:
            sys.exit(tf.TF_Message(status).decode())

    def find(tensor: str) -> Output:
        name, index = tensor.split(":")
        operation = tf.TF_GraphOperationByName(graph, name.encode())
        if not operation:
            sys.exit(f"the graph has no node {name}")
        return Output(ctypes.cast(operation, c_void_p), int(index))

    tags = (c_char_p * 1)(b"serve")
    session = tf.TF_LoadSessionFromSavedModel(
        tf.TF_NewSessionOptions(), None, folder.encode(), tags, len(tags), graph, None, status
    )
    check()

    images = np.load(images_file)
    fed = tf.TF_AllocateTensor(TF_UINT8, (c_int64 * images.ndim)(*images.shape), images.ndim, c_size_t(images.nbytes))
    ctypes.memmove(tf.TF_TensorData(fed), images.tobytes(), images.nbytes)
    fetched = c_void_p()
    feeds = byref(find(input_name)), byref(fed), 1
    fetches = byref(find(output_name)), byref(fetched), 1
    tf.TF_SessionRun(session, None, *feeds, *fetches, None, 0, None, status)
    check()

    shape = [tf.TF_Dim(fetched, axis) for axis in range(tf.TF_NumDims(fetched))]
    logits = ctypes.string_at(tf.TF_TensorData(fetched), tf.TF_TensorByteSize(fetched))
    np.save(logits_file, np.frombuffer(logits, np.float32).reshape(shape))


if __name__ == "__main__":
    main(*sys.argv[1:])
