"""`onboarding` as the chart installs it: every contender binds two ClusterRoles that exist, and makes no Role."""

from dataclasses import replace

from bench.plan import Figures, Plan
from bench.scenarios import onboarding


async def run(plan: Plan) -> Figures:
    return await onboarding.run(replace(plan, role_kind="ClusterRole"))
