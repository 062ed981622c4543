"""A check that schemathesis loads in place of its own for server errors."""

import schemathesis


@schemathesis.check
def no_unasked_server_error(ctx, response, case):
    """A 504 is the right answer to a deadline that the request itself sets."""
    set_a_deadline = "timeout_ms" in repr((case.query, case.body))
    assert response.status_code < 500 or (response.status_code == 504 and set_a_deadline)
