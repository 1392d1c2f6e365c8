// Tells the server the browser's time zone. Without this file, times are shown in UTC and say so.
"use strict";

{
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone ?? "UTC";
  const told = () => document.cookie.match(/(?:^|; )waypost_zone=([^;]*)/)?.[1] ?? "UTC";
  if (zone !== told()) {
    const path = new URL("..", document.currentScript.src).pathname;
    document.cookie = `waypost_zone=${zone}; path=${path}; max-age=31536000; samesite=lax`;
    // Only a page that answers a GET has the refresher, and a message would be lost.
    const mayReload = document.querySelector("#refresher") && !document.querySelector("main > [role]");
    if (zone === told() && mayReload && document.querySelector("time")) location.reload();
  }
}
