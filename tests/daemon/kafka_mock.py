"""librdkafka's mock cluster, with the controls of its C API that Python's client does not offer."""

import ctypes
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

import confluent_kafka

FETCH, FIND_COORDINATOR = 1, 10


def call(name, *arguments, returns=c_int):
    function = getattr(ctypes.CDLL(confluent_kafka.cimpl.__file__), f"rd_kafka_{name}")
    function.restype = returns
    return function(*arguments)


class Cluster:
    """One broker on loopback, with the topic "plant" in four partitions."""

    def __init__(self, mock):
        self._mock = mock
        address = call("mock_cluster_bootstraps", mock, returns=c_char_p).decode()
        self.keys = {"kafka__servers": address, "kafka__topics": "plant"}
        self._control("topic_create", b"plant", 4, 1)

    def _control(self, name, *arguments):
        assert call(f"mock_{name}", self._mock, *arguments) == 0

    def __call__(self, *records, **options):
        """Each record is a key, a value and, if need be, more options."""
        settings = {"bootstrap.servers": self.keys["kafka__servers"], "log_level": 0}
        producer = confluent_kafka.Producer(settings)
        for key, value, *more in records:
            producer.produce("plant", value, key, **options, **dict(*more))
        assert producer.flush(30) == 0

    def recreate(self):
        self._control("topic_delete", b"plant")
        self._control("topic_create", b"plant", 4, 1)

    def delete_before(self, partition, offset):
        self._control("partition_delete_records", b"plant", partition, c_int64(offset))

    def fail(self, request, error, count=10_000):
        errors = (c_int * count)(*[error] * count)
        call("mock_push_request_errors_array", self._mock, request, c_size_t(count), errors)

    def mend_fetches(self):
        call("mock_clear_request_errors", self._mock, FETCH)


@contextmanager
def mock_cluster():
    settings = c_void_p(call("conf_new", returns=c_void_p))
    call("conf_set", settings, b"log_level", b"0", None, c_size_t(0))
    owner = c_void_p(call("new", 0, settings, None, c_size_t(0), returns=c_void_p))
    mock = c_void_p(call("mock_cluster_new", owner, 1, returns=c_void_p))
    try:
        yield Cluster(mock)
    finally:
        call("mock_cluster_destroy", mock)
        call("destroy", owner)
