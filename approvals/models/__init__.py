from waypost.approvals.models.request import Decision, Request
from waypost.approvals.models.rule import Rule
from waypost.approvals.models.tenant_grant import TenantGrant
