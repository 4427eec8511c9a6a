"""Start the tracer in every process of the mutation test, child processes included."""

from tests.mutation.tracing import install_tracer

install_tracer()
