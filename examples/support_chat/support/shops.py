"""Two fictional shops. Each is a tenant, and gives a new visitor these orders."""

NAMES = {"tea": "Example Tea House", "tools": "Sample Tool Shed"}
ORDERS = {
    "tea": [("Cast-iron teapot", "64.00", "arrived broken"), ("Sencha, 100 g", "9.50", "delivered")],
    "tools": [("Torque wrench", "45.00", "lost in the post"), ("Spirit level", "12.00", "delivered")],
}
