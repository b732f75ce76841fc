"""Properties that can be added to a released class."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    overridable_property = property
else:

    class overridable_property(property):
        """A user's subclass may already keep an attribute of this name, which then takes over."""

        def __set_name__(self, owner, name):
            self._name = name

        def __get__(self, instance, owner=None):
            if instance is not None and self._name in vars(instance):
                return vars(instance)[self._name]
            return super().__get__(instance, owner)

        def __set__(self, instance, value):
            vars(instance)[self._name] = value
