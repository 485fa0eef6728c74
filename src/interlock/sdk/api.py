"""The names that `interlock` exports."""

from interlock.gate.calls.compensate import UndoError as UndoError
from interlock.gate.tasks import TaskError as TaskError
from interlock.model.decision import Answer as Answer
from interlock.model.decision import Decision as Decision
from interlock.model.errors import InterlockError as InterlockError
from interlock.model.errors import ProposalError as ProposalError
from interlock.model.proposal import Claim as Claim
from interlock.model.proposal import Status as Status
from interlock.model.receipt import Receipt as Receipt
from interlock.sdk.errors import ApprovalRequired as ApprovalRequired
from interlock.sdk.errors import CheckFailed as CheckFailed
from interlock.sdk.errors import Denied as Denied
from interlock.sdk.errors import GatewayError as GatewayError
from interlock.sdk.errors import Refused as Refused
from interlock.sdk.errors import Rejected as Rejected
from interlock.sdk.gate import AsyncGate as AsyncGate
from interlock.sdk.gate import Gate as Gate
from interlock.sdk.run import RunReport as RunReport
