from django.contrib.auth import authenticate, login
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_POST

from throttle_core import Request
from throttle_django import Refused, exempt, get_decision, get_limiter, limit

PLANS = {"free": "10/minute", "pro": "300/minute"}


def slow_down(request: HttpRequest, exception: Refused) -> HttpResponse:
    body = {"message": "Please slow down.", "wait": exception.decision.retry_after}
    return JsonResponse(body, status=429)


def email_in(request: Request) -> str:
    return request.POST.get("email", "").strip().casefold()


def failed(status: int) -> bool:
    return status == 401


def rate_of_plan(request: Request) -> str:
    return PLANS["pro" if request.user.groups.filter(name="pro").exists() else "free"]


def home(request: HttpRequest) -> HttpResponse:
    return HttpResponse("Hello\n")


# No ban on an account: anybody could then lock its owner out for longer.
@require_POST
@limit("5 per 5 minutes", count_if=failed, ban="1h", name="login-address")
@limit("3 per 30 minutes", key=email_in, count_if=failed, name="login-email")
def log_in(request: HttpRequest) -> HttpResponse:
    email = email_in(request)
    user = authenticate(request, username=email, password=request.POST.get("password", ""))
    if user is None:
        return JsonResponse({"error": "Wrong e-mail or password."}, status=401)
    get_limiter().reset("login-email", email)
    login(request, user)
    return JsonResponse({"email": email})


@login_required
@limit("2/hour", key=lambda request: request.user.pk)
def export(request: HttpRequest) -> HttpResponse:
    return HttpResponse("id,name\n", content_type="text/csv")


@login_required
@limit(rate_of_plan, key=lambda request: request.user.pk, name="calls")
@limit("1000/day", key=lambda request: request.user.pk, cost=100, name="tokens")
def shout(request: HttpRequest) -> HttpResponse:
    answer = request.POST.get("text", "").upper()
    # 100 tokens were held for the call. Now its true cost is known.
    get_limiter().settle(get_decision(request), len(answer.split()), rule="tokens")
    return JsonResponse({"answer": answer})


@exempt
def health(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok")
